# %% [markdown]
# A job from Python, without Hydra. It uses the server in VLLM_BASE_URL if that is set, else the embedded model.

# %%
import os
from pathlib import Path

from optimizers.random_rewrite import RandomRewrite
from protocol.bfcl.dataset import Dataset
from protocol.bfcl.splits import SplitRule
from protocol.job import Job
from protocol.job.summary import describe_estimate, describe_result
from protocol.models.embedded import EmbeddedSettings
from protocol.models.settings import Model
from topologies.single.team import Single

if url := os.environ.get("VLLM_BASE_URL"):
    model = Model(id=os.environ.get("MODEL_ID", "Qwen/Qwen3.5-9B"), endpoints=(url,))
else:
    embedded = EmbeddedSettings(size="360M")
    model = Model(id=embedded.model_id, embedded=embedded, deterministic=True, concurrency=2, max_tokens=320)

job = Job(
    method=RandomRewrite(),
    team=Single(),
    model=model,
    dataset=Dataset(split=SplitRule(train=8, validation=8, test=10)),
    budget=32,
    out=Path("runs/notebook"),
)
print(describe_estimate(job))

# %%
result = job.run(progress=True)  # In Jupyter, whose event loop is running: await job.run_async(progress=True)
print(describe_result(job, result))

# %%
print((job.folder.prompts / "solver.txt").read_text(encoding="utf-8"))
