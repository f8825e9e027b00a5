"""Detectron2's other R-CNNs, made from the parts of its recorded Faster R-CNN.

With Detectron2 on PYTHONPATH, running this file writes their results in tests/samples anew.
"""

import json
import lzma
import re
import tempfile
from pathlib import Path

import detectron_peer as peer
import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_masks

RESULTS = peer.SAMPLES / "detectron2-family.json"
# Each setting in Detectron2's words and in ours. It pads no C4 model's image, and these need none.
RUN = [
    ("INPUT.MIN_SIZE_TEST", "data.min_size", 128),
    ("MODEL.RPN.POST_NMS_TOPK_TEST", "rpn.post_nms_test", 20),
    ("TEST.DETECTIONS_PER_IMAGE", "roi.detections", 10),
]
WIDTH, HEIGHT = 120, 96
PROPOSALS = [[x, y, x + 20 + y, y + 40] for x in range(0, 60, 11) for y in range(0, 45, 9)]
C4_ANCHORS = {
    "MODEL.ANCHOR_GENERATOR.SIZES": [[20, 45, 90]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.4, 1.5]],
}


def seeded(shapes):
    """Layers of the given weight shapes. Whole numbers are drawn alike on every machine."""
    random, arrays = np.random.default_rng(3), {}
    for name, (shape, gain) in shapes.items():
        scale = gain / np.prod(shape[1:]) ** 0.5
        arrays[f"{name}.weight"] = np.float32(random.integers(-1, 2, shape) * scale)
        arrays[f"{name}.bias"] = np.float32(random.integers(-1, 2, shape[0]) / 8)
    return arrays


def with_masks(arrays):
    layers = {f"mask_fcn{i}": ((16, 16, 3, 3), 1.5) for i in (1, 2)}
    layers |= {"deconv": ((16, 16, 2, 2), 3), "predictor": ((3, 16, 1, 1), 2)}
    return arrays | seeded({f"roi_heads.mask_head.{name}": v for name, v in layers.items()})


def as_c4(arrays, anchors):
    body = {
        re.sub(r"backbone\.(?=res5)", "roi_heads.", name.replace("bottom_up.", "")): array
        for name, array in arrays.items()
        if "bottom_up" in name
    }
    return body | seeded(
        {
            "proposal_generator.rpn_head.conv": ((128, 128, 3, 3), 1),
            "proposal_generator.rpn_head.objectness_logits": ((anchors, 128, 1, 1), 1),
            "proposal_generator.rpn_head.anchor_deltas": ((4 * anchors, 128, 1, 1), 0.05),
            "roi_heads.box_predictor.cls_score": ((4, 256), 0.3),
            "roi_heads.box_predictor.bbox_pred": ((12, 256), 0.2),
        }
    )


def without(arrays, part):
    return {name: array for name, array in arrays.items() if not name.startswith(part)}


def variants(arrays):
    """Each model's arrays, its published config, and its other settings."""
    masks = {"MODEL.ROI_MASK_HEAD.NUM_CONV": 2, "MODEL.ROI_MASK_HEAD.CONV_DIM": 16}
    c4 = "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml"
    older = as_c4(arrays, 6) | {
        name: array
        for name, array in peer.stored_settings(peer.TORCHVISION_BODY | C4_ANCHORS).items()
        if "anchors" in name
    }
    return {
        "mask": (with_masks(arrays), "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", masks),
        "caffe2 mask": (
            with_masks(arrays),
            "Detectron1-Comparisons/mask_rcnn_R_50_FPN_noaug_1x.yaml",
            masks,
        ),
        "rpn": (without(arrays, "roi_heads"), "COCO-Detection/rpn_R_50_FPN_1x.yaml", {}),
        "fast": (without(arrays, "proposal"), "COCO-Detection/fast_rcnn_R_50_FPN_1x.yaml", {}),
        "c4": (as_c4(arrays, 15), c4, {}),
        "older c4": (older, c4, C4_ANCHORS),
    }


def save(name, arrays, folder):
    return (peer.save_as_caffe2 if "caffe2" in name else peer.save_as_zoo)(
        arrays, folder / "in.pkl"
    )


def draw_image(folder):
    Image.fromarray(peer.pattern(WIDTH, HEIGHT)).save(folder / "pattern.png")
    return folder / "pattern.png"


def results(cfg, weights, path):
    """Rows as detectron_peer.detections gives them, and the masks' runs."""
    detectron2 = peer.import_detectron2()
    structures = detectron2.structures
    model = detectron2.modeling.build_model(cfg).eval()
    detectron2.checkpoint.DetectionCheckpointer(model).load(str(weights))
    image = detectron2.data.detection_utils.read_image(path, "BGR")
    resize = detectron2.data.transforms.ResizeShortestEdge(128).get_transform(image)
    pixels = torch.tensor(resize.apply_image(image)).permute(2, 0, 1)
    boxes = structures.Boxes(torch.tensor(resize.apply_box(np.float32(PROPOSALS))))
    given = structures.Instances(pixels.shape[1:], proposal_boxes=boxes)
    with torch.no_grad():
        (out,) = model([{"image": pixels, "height": HEIGHT, "width": WIDTH, "proposals": given}])
    (out,) = out.values()
    if out.has("proposal_boxes"):
        columns = [
            out.proposal_boxes.tensor,
            out.objectness_logits.sigmoid(),
            torch.zeros(len(out)),
        ]
    else:
        columns = [out.pred_boxes.tensor, out.scores, out.pred_classes]
    masks = out.pred_masks.byte().numpy() if out.has("pred_masks") else []
    return {
        "rows": torch.column_stack(columns).double().numpy().round(5).tolist(),
        "masks": [coco_masks.encode(np.asfortranarray(m))["counts"].decode() for m in masks],
    }


def record(arrays, folder):
    run = peer.NARROW | {theirs: value for theirs, _, value in RUN}
    return {
        name: results(peer.config(config, run | more), save(name, own, folder), draw_image(folder))
        for name, (own, config, more) in variants(arrays).items()
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "model_final.pth"
        checkpoint.write_bytes(lzma.decompress(peer.CHECKPOINT.read_bytes()))
        found = record(peer.arrays_of(checkpoint), Path(folder))
    RESULTS.write_text(json.dumps(found, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
