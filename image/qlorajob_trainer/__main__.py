import sys
from pathlib import Path

from qlorajob_trainer import library_warnings, plans

if __name__ == "__main__":
    library_warnings.silence_our_own()
    plan = plans.read(Path(sys.argv[1]).read_bytes())
    if not plan.deepspeed and not plan.trust_remote_code:  # a model's own code may need it
        # accelerate imports DeepSpeed wherever it can be found, which costs each rank seconds and 100 MiB.
        sys.modules["deepspeed"] = None  # type: ignore[assignment]
    from qlorajob_trainer.run import run

    run(plan)
