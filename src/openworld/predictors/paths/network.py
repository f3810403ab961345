"""Define the network that maps an edge's features to its probability. No parameter belongs to an entity or relation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from openworld.predictors.paths.features import PAIR_FEATURES, ROW_FEATURES

EPSILON = 1e-4  # added to a feature before its logarithm
MASKED_SCORE = -50.0  # the score of a masked candidate
PROPOSAL_COLUMN = PAIR_FEATURES.index("proposal")


def apply_log_transform(features: Tensor) -> Tensor:
    """Replace `features` in place by log(1 + features / EPSILON), which maps 0 to 0 and 1 to about 9."""
    return features.mul_(1 / EPSILON).add_(1).log_()


class EdgeNetwork(nn.Module):
    """Score each candidate in the context of its row's pooled features, then scale the row's scores to log odds.

    `hidden` is the width of the first hidden layers.
    """

    pair_means: Tensor
    pair_deviations: Tensor
    row_means: Tensor
    row_deviations: Tensor

    def __init__(self, hidden: int = 96) -> None:
        super().__init__()
        pair_width, row_width, second_width = len(PAIR_FEATURES), len(ROW_FEATURES), hidden // 2
        for name, size in (("pair", pair_width), ("row", row_width)):
            self.register_buffer(f"{name}_means", torch.zeros(size))
            self.register_buffer(f"{name}_deviations", torch.ones(size))
        self.context = nn.Sequential(nn.Linear(row_width + 2 * pair_width, hidden), nn.ReLU())
        self.shifts = nn.Linear(hidden, hidden + second_width)
        self.first = nn.Linear(pair_width, hidden, bias=False)
        self.second = nn.Linear(hidden, second_width, bias=False)
        self.last = nn.Linear(second_width, 1)
        self.scaling = nn.Sequential(
            nn.Linear(row_width + 2 * pair_width + 2, hidden),
            nn.ReLU(),
            nn.Linear(hidden, second_width),
            nn.ReLU(),
            nn.Linear(second_width, 2),
        )

    def reset(self, row_features: Tensor, pair_features: Tensor) -> None:
        """Reinitialise the weights, and standardise by the sample `row_features` and `pair_features` (logarithms)."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()
        for name, values in (("row", row_features), ("pair", pair_features.flatten(0, 1))):
            self.get_buffer(f"{name}_means").copy_(values.mean(dim=0))
            self.get_buffer(f"{name}_deviations").copy_(values.std(dim=0).clamp_min(0.3))

    def forward(self, row_features: Tensor, pair_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return scores and log odds [rows, candidates], which rank alike, from the logarithms of the features.

        `row_features` is [rows, ROW_FEATURES], and `pair_features` [rows, candidates, PAIR_FEATURES]. A candidate with
        a proposal of 0 is a known tail, and is masked.
        """
        is_unknown = pair_features[..., PROPOSAL_COLUMN] > 0
        pooled = torch.stack([pair_features.amax(dim=1), pair_features.mean(dim=1)], dim=1)
        row = torch.cat(
            [
                (row_features - self.row_means) / self.row_deviations,
                ((pooled - self.pair_means) / self.pair_deviations).flatten(1),
            ],
            dim=1,
        )
        shifts = self.shifts(self.context(row))[:, None]
        first_shift, second_shift = shifts.split([self.first.out_features, self.second.out_features], dim=2)
        weight = self.first.weight / self.pair_deviations
        hidden = functional.linear(pair_features, weight).add_(first_shift - weight @ self.pair_means).relu_()
        scores = self.last(self.second(hidden).add_(second_shift).relu_())[..., 0].float()
        scores = scores.masked_fill(~is_unknown, MASKED_SCORE)

        # Fitting the probabilities must not change the ranking.
        log_softmax = scores.detach().log_softmax(dim=1)
        max_log_softmax = log_softmax.amax(dim=1, keepdim=True)
        entropy = -(log_softmax * log_softmax.exp()).sum(dim=1, keepdim=True)
        slope, offset = self.scaling(torch.cat([row, max_log_softmax, entropy], dim=1)).float().split(1, dim=1)
        return scores, log_softmax * (0.5 * slope.tanh()).exp() + 3 * offset - 2
