"""The index of a data set's files: which images pair up, and which labels belong to them."""
