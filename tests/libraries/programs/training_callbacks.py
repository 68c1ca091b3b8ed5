"""Ignite's handlers and metrics, and skorch's callbacks, pickling and grid search."""

import pickle

import skorch
import torch
from ignite import engine, handlers, metrics
from sklearn.model_selection import GridSearchCV
from skorch import callbacks
from torch import nn


class Classifier(nn.Sequential):
    def __init__(self, width=8):
        super().__init__(nn.Linear(6, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 3))


torch.manual_seed(0)
x = torch.randn(48, 6)
y = x[:, :3].argmax(1)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 16, shuffle=True)
model, criterion = Classifier(), nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), 0.05)
trainer = engine.create_supervised_trainer(model, optimizer, criterion, deterministic=True)
metrics.RunningAverage(output_transform=lambda loss: loss).attach(trainer, "loss")
average = handlers.EMAHandler(model, 0.5)
average.attach(trainer)
schedule = handlers.create_lr_scheduler_with_warmup(torch.optim.lr_scheduler.StepLR(optimizer, 2), 0.0, 2)
trainer.add_event_handler(engine.Events.ITERATION_STARTED, schedule)
trainer.add_event_handler(engine.Events.ITERATION_COMPLETED, handlers.TerminateOnNan())
state = {"model": model, "optimizer": optimizer}
saver = handlers.Checkpoint(state, handlers.DiskSaver("saved", require_empty=False))
trainer.add_event_handler(engine.Events.EPOCH_COMPLETED, saver)
print(round(trainer.run(loader, max_epochs=2).metrics["loss"], 3))
handlers.Checkpoint.load_objects({"model": Classifier()}, str(saver.last_checkpoint))
measures = {"loss": metrics.Loss(criterion), "f1": metrics.Fbeta(1), "table": metrics.ConfusionMatrix(3)}
found = engine.create_supervised_evaluator(average.ema_model, measures).run(loader).metrics
print(round(found["loss"], 3), round(found["f1"], 3), found["table"].tolist())

extras = [
    callbacks.LRScheduler("CosineAnnealingLR", T_max=3),
    callbacks.GradientNormClipping(1.0),
    callbacks.EarlyStopping(),
    callbacks.Checkpoint(load_best=True),
]
settings = {"criterion": nn.CrossEntropyLoss, "max_epochs": 3, "lr": 0.3, "verbose": 0}
net = skorch.NeuralNetClassifier(Classifier, callbacks=extras, **settings).fit(x.numpy(), y.numpy())
print([round(loss, 3) for loss in net.history[:, "valid_loss"]])
print(pickle.loads(pickle.dumps(net)).predict_proba(x[:1].numpy()).round(3))
net = skorch.NeuralNetClassifier(Classifier, train_split=False, **settings)
search = GridSearchCV(net, {"module__width": [4, 8]}, cv=2, error_score="raise").fit(x.numpy(), y.numpy())
print(search.cv_results_["mean_test_score"].round(3))
