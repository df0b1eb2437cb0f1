"""The command line: arguments in, words out. It holds no logic."""
