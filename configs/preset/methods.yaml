# @package _global_
# MAS-PromptBench's main BFCL study: eight methods on four teams.
grid:
  method: gepa,mipro,mamut_gepa,tavo,maspob,maspo,mapro,hivemind
  topology: independent,sequential,centralized,decentralized
  seed: 0,1,2
