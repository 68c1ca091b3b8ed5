"""Whole models, trained from one seed on both libraries through a shuffled loader."""

import pytest

from tests.scenarios import on_both


def mlp(lib, nn):
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    return model, model, lib.randn(12, 6), lib.optim.Adam(model.parameters(), 0.02)


def cnn(lib, nn):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.25), nn.Linear(36, 3),
    )  # fmt: skip
    return model, model, lib.randn(12, 2, 6, 6), lib.optim.SGD(model.parameters(), 0.02, momentum=0.9)


def lstm(lib, nn):
    model = nn.ModuleList([nn.Embedding(7, 5), nn.LSTM(5, 6, 2, batch_first=True), nn.Linear(6, 3)])

    def forward(tokens):
        return model[2](model[1](model[0](tokens))[0][:, -1])

    return model, forward, lib.randint(7, (12, 3)), lib.optim.RMSprop(model.parameters(), 0.005)


def transformer(lib, nn):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
    model = nn.ModuleList([nn.Embedding(7, 8), nn.TransformerEncoder(layer, 2), nn.Linear(8, 3)])
    mask = nn.Transformer.generate_square_subsequent_mask(5)

    def forward(tokens):
        return model[2](model[1](model[0](tokens), mask).mean(1))

    return model, forward, lib.randint(7, (12, 5)), lib.optim.AdamW(model.parameters(), 0.005)


@pytest.mark.parametrize("build", [mlp, cnn, lstm, transformer])
@on_both(rtol=1e-4)
def test_losses_agree_step_by_step(lib, build):
    model, forward, inputs, optimizer = build(lib, lib.nn)
    labels = lib.randint(3, (12,))
    loader = lib.utils.data.DataLoader(lib.utils.data.TensorDataset(inputs, labels), 4, shuffle=True)
    scheduler = lib.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
    for _ in range(3):
        for x, y in loader:
            optimizer.zero_grad()
            loss = lib.nn.functional.cross_entropy(forward(x), y)
            loss.backward()
            lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            yield loss.item()
        scheduler.step()
    model.eval()
    with lib.no_grad():
        yield lib.nn.functional.cross_entropy(forward(inputs[:4]), labels[:4])
