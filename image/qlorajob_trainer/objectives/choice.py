"""Makes the objective that a plan names."""

from qlorajob.api.spec import Objective
from qlorajob_trainer.objectives.dpo import Dpo
from qlorajob_trainer.objectives.kto import Kto
from qlorajob_trainer.objectives.objective import ObjectiveFunction
from qlorajob_trainer.objectives.orpo import Orpo
from qlorajob_trainer.objectives.sft import Sft

_BETA = 0.1


def objective_for(settings: Objective, is_encoder_decoder: bool) -> ObjectiveFunction:
    beta = settings.beta or _BETA
    match settings.type:
        case "sft":
            return Sft()
        case "dpo":
            return Dpo(beta)
        case "kto":
            return Kto(beta, settings.desirable_weight or 1.0, settings.undesirable_weight or 1.0)
        case "orpo":
            return Orpo(beta, learns_prompts=not is_encoder_decoder)
