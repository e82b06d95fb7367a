"""Direct preference optimisation (Rafailov et al., 2023): favour the chosen answer more than the reference does."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from qlorajob_trainer.data.collation import MicroBatch
from qlorajob_trainer.objectives.preference import Preference


class Dpo(Preference):
    def margins(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        chosen, rejected = (batch.sums(log_probs).view(-1, 2) - batch.references).T
        return self.beta * (chosen - rejected)

    def summed_loss(self, log_probs: Tensor, batch: MicroBatch) -> Tensor:
        return -logsigmoid(self.margins(log_probs, batch)).sum()
