"""Do two runs have the same loss curves, and where do they part?"""
