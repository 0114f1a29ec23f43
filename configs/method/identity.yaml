_target_: optimizers.identity.Identity
