"""Arguments in, a result out."""
