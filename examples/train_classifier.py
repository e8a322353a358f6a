"""Trains a small network to tell nine speakers apart, from utterances of differing length."""

from pathlib import Path

import torch
from torch import nn

import stridewise as sw

table = sw.read_table(Path(__file__).with_name("japanese_vowels.arrow"))
train, test = table[:270], table[270:]

stats = sw.stats(train["features"], channel_axis=-1)
fields = {
    # (frames, 12) becomes a normalised (12, frames), as a convolution wants it.
    "features": sw.Field(mean=stats.mean, std=stats.std, permute=(1, 0), mask="mask"),
    "speaker": sw.Field(),
}


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Conv1d(12, 64, kernel_size=3, padding=1)
        self.speakers = nn.Linear(64, 9)

    def forward(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        real = mask[:, None]
        pooled = (self.frames(features).relu() * real).sum(-1) / real.sum(-1)
        scores: torch.Tensor = self.speakers(pooled)
        return scores


torch.manual_seed(0)
model = Classifier()
optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
loader = sw.Loader(train, fields, batch_size=32, shuffle=True, format="torch")
for epoch in range(10):
    for batch in loader:
        scores = model(batch["features"], batch["mask"])
        loss = nn.functional.cross_entropy(scores, batch["speaker"])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

right = 0
with torch.no_grad():
    for batch in sw.Loader(test, fields, batch_size=128, bucket_by="features", format="torch"):
        right += int((model(batch["features"], batch["mask"]).argmax(1) == batch["speaker"]).sum())
print(f"test accuracy {right / len(test):.1%}")
