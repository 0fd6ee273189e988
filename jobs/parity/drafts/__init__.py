"""Do two arms of a speculative decoder draft the same tokens?"""
