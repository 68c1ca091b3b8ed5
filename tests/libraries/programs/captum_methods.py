"""Captum's other methods: sampling, relevance, neurons, embeddings, metrics and attacks on a toy model."""

import torch
from captum import attr, metrics, robust
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 3)).eval()
x, baselines = torch.randn(2, 6, requires_grad=True), torch.randn(3, 6)


def show(name, result):
    print(name, [round(value, 3) for value in result.flatten()[:4].tolist()])


for method, options in (
    (attr.Saliency(model), {}),
    (attr.Deconvolution(model), {}),
    (attr.DeepLiftShap(model), {"baselines": baselines}),
    (attr.NoiseTunnel(attr.InputXGradient(model)), {"nt_type": "vargrad"}),
    (attr.LRP(model), {}),
    (attr.Occlusion(model), {"sliding_window_shapes": (2,)}),
    (attr.FeaturePermutation(model), {}),
    (attr.ShapleyValueSampling(model), {"n_samples": 3}),
    (attr.LayerDeepLift(model, model[2]), {}),
    (attr.InternalInfluence(model, model[2]), {}),
    (attr.NeuronConductance(model, model[2]), {"neuron_selector": 1}),
):
    show(type(method).__name__, method.attribute(x, target=1, **options))
show("KernelShap", attr.KernelShap(model).attribute(x[:1], target=1, n_samples=20))
show("Lime", attr.Lime(model).attribute(x[:1], target=1, n_samples=20))
show("sensitivity", metrics.sensitivity_max(attr.Saliency(model).attribute, x, target=1))
show("PGD", robust.PGD(model).perturb(x, 0.1, 0.05, 2, torch.tensor([0, 1])))

text = nn.Sequential(nn.Embedding(9, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten())
words = torch.tensor([[1, 4, 7]])
result, error = attr.LayerIntegratedGradients(text.eval(), text[0]).attribute(
    words, words * 0, target=2, n_steps=8, return_convergence_delta=True
)
show("embeddings", torch.cat([result.sum(2)[0], error]))
