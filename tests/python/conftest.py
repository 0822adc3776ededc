import os

os.environ["SORUS_VERIFY"] = "1"
