"""The viewer. Python turns run files into plain data, and the scripts in `static/` draw it, served or from one file."""
