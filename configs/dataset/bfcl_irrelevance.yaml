# The two irrelevance panels. Never calling scores 100% here, so mix them with rows that need calls.
name: bfcl_irrelevance
