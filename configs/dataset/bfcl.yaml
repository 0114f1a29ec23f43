name: bfcl
