"""k-means with k-means++ seeds, whose clusters change their sizes until they settle."""

import torch

torch.manual_seed(0)
for trial in range(40):
    count, clusters = 1500 + 137 * trial, 4 + trial % 9
    points = torch.randn(count, 12) + 3 * torch.randn(clusters, 12)[torch.randint(clusters, (count,))]
    centres = points[:1]
    while len(centres) < clusters:
        weights = torch.cdist(points, centres).min(1).values ** 2
        centres = torch.cat([centres, points[torch.multinomial(weights, 1)]])
    for _ in range(30):
        labels = (points[:, None] - centres).pow(2).sum(-1).argmin(1)
        moved = centres.clone()
        for cluster in range(clusters):
            members = points[labels == cluster]
            if len(members):
                moved[cluster] = members.mean(0)
        if torch.allclose(moved, centres, atol=1e-4):
            break
        centres = moved
    if trial < 3:
        print(labels.bincount().tolist())
