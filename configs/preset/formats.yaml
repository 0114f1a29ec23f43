# @package _global_
# MAS-PromptBench's message-format grid. Add method=... for other methods.
grid:
  method: gepa,mipro
  topology: independent,sequential,centralized,decentralized
  communication: freeform,semi_structured,structured_soft
  seed: 0,1,2
