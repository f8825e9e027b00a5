"""One rank of Detectron2's Faster R-CNN, with its own loader, set to do mtrain's amount of work.

The argument is the harness's job, as JSON. Only the ResNet starts from the shared weights.
"""

import re
from types import SimpleNamespace
from typing import Any

import torch_loop
from detectron2.config import get_cfg
from detectron2.data import DatasetMapper, MetadataCatalog, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.data.transforms import RandomFlip, ResizeShortestEdge
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from safetensors.torch import load_file

DATA_SET = "benchmark"
STAGES, LEVELS = ["res2", "res3", "res4", "res5"], ["p2", "p3", "p4", "p5", "p6"]


def config_for(job: SimpleNamespace) -> Any:
    settings = {
        "SEED": 0,
        "DATASETS.TRAIN": (DATA_SET,),
        "DATALOADER.NUM_WORKERS": job.workers,
        "DATALOADER.FILTER_EMPTY_ANNOTATIONS": False,
        "SOLVER.IMS_PER_BATCH": job.images * job.ranks,
        "MODEL.DEVICE": str(job.device),
        "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
        "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
        "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
        "MODEL.RESNETS.DEPTH": job.depth,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 256 if job.depth >= 50 else 64,
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "MODEL.RESNETS.OUT_FEATURES": STAGES,
        "MODEL.FPN.IN_FEATURES": STAGES,
        "MODEL.FPN.OUT_CHANNELS": job.fpn_channels,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
        "MODEL.RPN.IN_FEATURES": LEVELS,
        "MODEL.RPN.PRE_NMS_TOPK_TRAIN": job.proposals,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": job.proposals,
        "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
        "MODEL.ROI_HEADS.IN_FEATURES": LEVELS[:4],
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": job.roi_samples,
        "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
        "MODEL.ROI_BOX_HEAD.NUM_FC": 2,
        "MODEL.ROI_BOX_HEAD.FC_DIM": job.roi_channels,
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
        "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
    }
    config = get_cfg()
    config.merge_from_list([word for setting in settings.items() for word in setting])
    return config


def renamed(name: str) -> str:
    """From torchvision's name for a tensor of the ResNet."""
    name = re.sub(r"^layer(\d)", lambda stage: f"res{int(stage[1]) + 1}", name)
    name = re.sub(r"bn(\d)", r"conv\1.norm", name)
    name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
    return name if name.startswith("res") else f"stem.{name}"


def main() -> None:
    job = torch_loop.join()
    annotations = f"{job.data}/annotations/instances_train.json"
    register_coco_instances(DATA_SET, {}, annotations, f"{job.data}/train")
    config = config_for(job)
    changes = [ResizeShortestEdge(job.size, job.max_size, "choice"), RandomFlip(job.flip)]
    mapper = DatasetMapper(is_train=True, augmentations=changes, image_format="RGB")
    batches = iter(build_detection_train_loader(config, mapper=mapper))

    config.MODEL.ROI_HEADS.NUM_CLASSES = len(MetadataCatalog.get(DATA_SET).thing_classes)
    model, prefix = build_model(config), "backbone.body."
    model.backbone.bottom_up.load_state_dict(
        {
            renamed(name.removeprefix(prefix)): tensor
            for name, tensor in load_file(job.weights).items()
            if name.startswith(prefix)
        }
    )
    with EventStorage():
        torch_loop.train(job, model, batches, lambda model, samples: model(samples))


if __name__ == "__main__":
    main()
