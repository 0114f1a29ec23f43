_target_: optimizers.maspob.Maspob
variants: 20  # prompts in a role's pool, the seed included
attempts: 3  # rounds of requests, each for the variants still missing
temperature: 0.5  # of the variants
pull_rows: 5  # train rows in a pull
warm_ups: 5  # pulls before the first fit
pull_seed: true  # the first warm-up is the seed bundle instead of a random one
exploration: 0.2  # LinUCB's alpha
ridge: 1.0  # LinUCB's lambda
update_weight: 10.0  # how much a pull lowers the uncertainty
caution: 2.0  # standard errors taken off an estimate when the incumbent is chosen; 0 for none
embedding_folder: null  # a copy of Xenova/all-MiniLM-L6-v2; null for the hub
# The surrogate's training, from new weights after each pull:
epochs: 100
standardize: true  # centre and scale each role's embeddings, and start the output at the mean score
rate: 0.005  # Adam's
weight_decay: 1.0e-5
dropout: 0.05
patience: 200  # epochs without a gain that end a fit
min_gain: 1.0e-10
rate_patience: 30  # epochs without a gain that lower the rate
rate_decay: 0.7
min_rate: 1.0e-5
