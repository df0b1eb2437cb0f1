"""Files in, patches of physical values out."""
