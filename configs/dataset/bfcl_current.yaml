# All 17 panels that are not retired.
name: bfcl_current
