# @package _global_
# MAS-PromptBench's team-size grid. Add method=... for other methods.
grid:
  method: gepa,mipro
  topology: independent,sequential,centralized,decentralized
  team_size: 2,4,8,10
  seed: 0,1,2
