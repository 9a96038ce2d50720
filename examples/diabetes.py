"""Regression on scikit-learn's diabetes table, without Hydra."""

import torch
from sklearn.datasets import load_diabetes
from torch import nn
from torch.utils.data import TensorDataset, random_split

import trainkit
from trainkit.hooks import EarlyStop
from trainkit.optim import Schedule
from trainkit.tasks import Supervised

torch.manual_seed(0)
features, progression = (torch.tensor(array, dtype=torch.float32) for array in load_diabetes(return_X_y=True))
table = TensorDataset(features / features.std(0), (progression - progression.mean()) / progression.std())
train, val = random_split(table, [0.8, 0.2])
model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 1))

trainer = trainkit.Trainer(
    model,
    trainkit.Data(train, val, batch_size=32),
    task=Supervised(losses={"mse": nn.MSELoss()}, metrics=["mae", "r2"]),
    optimizer=torch.optim.AdamW(model.parameters(), lr=3e-3),
    schedule=Schedule("cosine", warmup="2epochs"),
    hooks=[EarlyStop(patience=5)],
    run_dir="runs/diabetes",  # run the script again, and it continues
    epochs=40,
)
metrics = trainer.fit()
print(f"R² on the validation rows: {metrics['val/r2']:.2f}")
