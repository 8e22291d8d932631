import gc

import torch
from hypothesis import HealthCheck, settings

# Test workers share the cores, and torch's threads would only wait for each other.
torch.set_num_threads(1)

# Tracing makes millions of lasting objects, which frequent collections would visit again and again.
gc.set_threshold(50_000, 20, 20)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
