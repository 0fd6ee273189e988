"""Do two tokenizers give the same ids for the same records?"""
