"""Files that the owner sends from the console. The node only stores their bytes, and a child process reads them."""
