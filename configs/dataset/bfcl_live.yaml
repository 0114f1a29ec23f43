# The six live panels: requests and functions from real users, with relevance and irrelevance.
name: bfcl_live
