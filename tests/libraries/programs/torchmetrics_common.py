"""Common metrics from torchmetrics, updated in batches."""

import torch
import torchmetrics
from torchmetrics.classification import MulticlassAUROC, MulticlassConfusionMatrix, MulticlassF1Score
from torchmetrics.image import StructuralSimilarityIndexMeasure

torch.manual_seed(0)
metrics = torchmetrics.MetricCollection(
    [MulticlassF1Score(3), MulticlassAUROC(3), MulticlassConfusionMatrix(3)]
)
regression = torchmetrics.MetricCollection([torchmetrics.R2Score(), torchmetrics.SpearmanCorrCoef()])
for _ in range(3):
    metrics.update(torch.randn(16, 3), torch.randint(0, 3, (16,)))
    x = torch.randn(16)
    regression(x, x + torch.randn(16))
for name, value in {**metrics.compute(), **regression.compute()}.items():
    print(name, [round(x, 4) for x in value.flatten().tolist()])
image = torch.rand(1, 3, 24, 24)
print(round(StructuralSimilarityIndexMeasure(data_range=1.0)(image, image * 0.8).item(), 4))
