"""A checkpoint can go to a stream that cannot seek, and in the format from before zip files."""

import gzip
import io

import torch

weights = {"weight": torch.arange(6.0).view(2, 3).T}
packed, old = io.BytesIO(), io.BytesIO()
with gzip.open(packed, "wb") as file:
    torch.save(weights, file)
torch.save(weights, old, _use_new_zipfile_serialization=False)
for content in gzip.decompress(packed.getvalue()), old.getvalue():
    print(torch.load(io.BytesIO(content)))
