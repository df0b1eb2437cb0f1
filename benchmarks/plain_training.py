"""The three trainings as one would ordinarily write them. Each yields once a step."""

import copy
import os
from collections.abc import Iterator
from functools import cache

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from cloudhpc.methods.autoencoder import Autoencoder

Steps = Iterator[Tensor]


class TwoViews(Dataset):
    def __init__(self, patches: Tensor, size: int) -> None:
        self.patches, self.crop = patches, v2.RandomCrop(size)

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        return self.crop(self.patches[index]), self.crop(self.patches[index]), index


def batches(dataset: Dataset, size: int, device: torch.device) -> Iterator[list[Tensor]]:
    """One endless epoch, so that the workers never start again."""
    on_gpu = device.type == "cuda"
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)  # type: ignore[arg-type]
    workers = min(8, len(os.sched_getaffinity(0))) * on_gpu
    for batch in DataLoader(dataset, size, sampler=sampler, num_workers=workers, pin_memory=on_gpu):
        yield [part.to(device, non_blocking=True) for part in batch]


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def dino(patches: Tensor, batch_size: int, device: torch.device) -> Steps:
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it calls home
    from lightly.loss import DINOLoss
    from lightly.models.modules import DINOProjectionHead
    from lightly.models.utils import update_momentum

    view = patches.shape[-1] * 3 // 4
    body = timm.create_model("vit_small_patch16_224", in_chans=1, img_size=view, num_classes=0, drop_path_rate=0.1)
    student = nn.Sequential(body, DINOProjectionHead(384, output_dim=8192)).to(device)
    teacher = nn.Sequential(copy.deepcopy(body).eval(), DINOProjectionHead(384, output_dim=8192)).to(device)
    teacher.requires_grad_(False)
    criterion, optimizer = DINOLoss(8192).to(device), torch.optim.AdamW(student.parameters(), 5e-4, fused=True)
    for *views, _ in batches(TwoViews(patches, view), batch_size, device):
        with autocast(device):
            images = torch.cat(views)
            loss = criterion(list(teacher(images).chunk(2)), list(student(images).chunk(2)))
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 3)
        optimizer.step()
        optimizer.zero_grad()
        update_momentum(student, teacher, 0.996)
        yield loss


def deepcluster(patches: Tensor, batch_size: int, device: torch.device) -> Steps:
    head = nn.Linear(2048, 2048), nn.BatchNorm1d(2048), nn.ReLU(), nn.Linear(2048, 128)
    network = nn.Sequential(timm.create_model("resnet50", in_chans=1, num_classes=0), *head).to(device)
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.3, momentum=0.9, fused=True)
    bank = F.normalize(torch.randn(len(patches), 128, device=device), dim=1)
    loader = batches(TwoViews(patches, patches.shape[-1] * 3 // 4), batch_size, device)
    while True:
        prototypes = bank[torch.randperm(len(bank))[:7]]
        for _ in range(10):
            labels = (bank @ prototypes.T).argmax(dim=1)
            prototypes = F.normalize(torch.zeros_like(prototypes).index_add_(0, labels, bank), dim=1)
        for _ in range(len(patches) // batch_size):
            *views, indices = next(loader)
            with autocast(device):
                embeddings = F.normalize(network(torch.cat(views)).float(), dim=1)
                loss = F.cross_entropy(embeddings @ prototypes.T / 0.1, labels[indices].repeat(2))
            loss.backward()
            with torch.no_grad():
                for weight in network.parameters():  # LARC
                    assert weight.grad is not None
                    size, slope = weight.norm(), weight.grad.norm()
                    scale = torch.where(size * slope > 0, 1e-3 * size / (slope + 1e-6 * size + 1e-8), 1)
                    weight.grad.add_(weight, alpha=1e-6).mul_(scale)
                bank[indices] = embeddings[:batch_size]
            optimizer.step()
            optimizer.zero_grad()
            yield loss


@cache
def rotation_grids(angles: int, side: int, device: torch.device) -> Tensor:
    radians = torch.arange(angles, device=device) * (2 * torch.pi / angles)
    turns = torch.stack([radians.cos(), -radians.sin(), 0 * radians, radians.sin(), radians.cos(), 0 * radians], dim=1)
    return F.affine_grid(turns.view(angles, 2, 3), [angles, 1, side, side], align_corners=False)


def published_loss(network: nn.Module, images: Tensor) -> Tensor:
    """Every one of the 72 rotations goes through the network."""
    grids = rotation_grids(72, images.shape[-1], images.device)
    turned = F.grid_sample(images.flatten(0, 1).expand(72, -1, -1, -1), grids, align_corners=False)
    turned = F.avg_pool2d(turned, images.shape[-1] // 32).view(72, len(images), -1, 32, 32)
    with autocast(images.device):
        restored = network(turned.flatten(0, 1).contiguous(memory_format=torch.channels_last))
    restored = restored.float().unflatten(0, (72, len(images)))
    restoration = (restored[0] - turned).square().mean(dim=(2, 3, 4)).amin(dim=0).mean()
    return 32 * (restored - restored[0]).square().mean() + 80 * restoration


def ricc(patches: Tensor, batch_size: int, device: torch.device, network: nn.Module | None = None) -> Steps:
    network = (network or Autoencoder(patches.shape[1], 32)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(network.parameters(), 0.01, fused=True)
    for (images,) in batches(torch.utils.data.TensorDataset(patches), batch_size, device):
        loss = published_loss(network, images)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        yield loss
