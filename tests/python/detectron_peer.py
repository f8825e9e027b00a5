"""Detectron2 itself, as a peer, and weights in the forms that it and Detectron store.

Detectron2 is not on PyPI. Its source on PYTHONPATH, with its requirements, is enough. Then

    python tests/python/detectron_peer.py

writes the checkpoint and the detections in tests/samples anew.
"""

import json
import lzma
import pickle
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
CHECKPOINT = SAMPLES / "detectron2.pth.xz"
DETECTIONS = SAMPLES / "detectron2-detections.json"

# Each setting in Detectron2's words and in ours. No weights file holds these.
SMALL_RUN = [
    ("INPUT.MIN_SIZE_TEST", "data.min_size", 120),
    ("INPUT.MAX_SIZE_TEST", "data.max_size", 300),
    ("MODEL.RPN.POST_NMS_TOPK_TEST", "rpn.post_nms_test", 200),
    ("TEST.DETECTIONS_PER_IMAGE", "roi.detections", 40),
]
NARROW = {
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
}
SMALL = NARROW | {theirs: value for theirs, _, value in SMALL_RUN}
TORCHVISION_BODY = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
OTHER_ANCHORS = {
    "MODEL.ANCHOR_GENERATOR.SIZES": [[20], [45], [90], [150], [300]],
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.2, 1.5, 3.0]],
}
ZOO_CONFIG = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
CAFFE2_CONFIG = "Detectron1-Comparisons/faster_rcnn_R_50_FPN_noaug_1x.yaml"


def import_detectron2():
    """It scripts some functions as it loads, which newer versions of PyTorch cannot do."""
    with (
        mock.patch("torch.jit.script", lambda function: function, create=True),
        mock.patch("torch.jit.script_if_tracing", lambda function: function, create=True),
    ):
        import detectron2.engine

    return detectron2


def config(published, settings):
    detectron2 = import_detectron2()
    package = Path(detectron2.__file__).parent
    folders = [package / "model_zoo" / "configs", package.parent / "configs"]
    cfg = detectron2.config.get_cfg()
    cfg.merge_from_file(str(next(f for f in folders if f.exists()) / published))
    settings = {"MODEL.DEVICE": "cpu", "MODEL.WEIGHTS": "", **settings}
    cfg.merge_from_list([part for pair in settings.items() for part in pair])
    return cfg


def seeded_model(cfg):
    """Activations stay near 1 and scores spread out. Values are few, so that files compress."""
    model = import_detectron2().modeling.build_model(cfg)
    random = np.random.default_rng(7)
    gains = {
        "stem.conv1.weight": cfg.MODEL.PIXEL_STD[0] / 60,
        "conv3.norm.weight": 0.3,
        "anchor_deltas.weight": 0.1,
        "cls_score.weight": 0.7,
        "bbox_pred.weight": 0.4,
    }
    if cfg.MODEL.RESNETS.DEPTH < 50:
        gains["conv2.norm.weight"] = 0.3
    for name, tensor in model.state_dict().items():
        values = random.integers(-1, 2, tensor.shape).astype(np.float32)
        if tensor.ndim > 1:
            values *= ((3 if "bottom_up" in name else 1.5) / tensor[0].numel()) ** 0.5
        else:
            values = values / 8 + name.endswith(("norm.weight", "running_var"))
        gain = next((gain for end, gain in gains.items() if name.endswith(end)), 1)
        tensor.copy_(torch.from_numpy(values * gain))

    # Otherwise one class would win everywhere.
    logits, layer = [], model.roi_heads.box_predictor.cls_score
    with torch.no_grad(), layer.register_forward_hook(lambda *call: logits.append(call[2])):
        model.eval()([{"image": torch.from_numpy(pattern(160, 120)).permute(2, 0, 1)}])
        layer.bias -= (4 * logits[0].mean(0)).round() / 4
    return model


def save_checkpoint(cfg, folder):
    """model_final.pth, with the optimiser's state beside the model as training leaves it."""
    detectron2 = import_detectron2()
    model = seeded_model(cfg)
    optimizer = detectron2.solver.build_optimizer(cfg, model)
    checkpointer = detectron2.checkpoint.DetectionCheckpointer(model, folder, optimizer=optimizer)
    checkpointer.save("model_final", iteration=89999)
    return Path(folder) / "model_final.pth"


def detections(cfg, weights, images):
    """DefaultPredictor's, by file name: rows of x1, y1, x2, y2, score and class from 0."""
    detectron2 = import_detectron2()
    cfg = cfg.clone()
    cfg.MODEL.WEIGHTS = str(weights)
    predictor = detectron2.engine.DefaultPredictor(cfg)
    found = {}
    for path in images:
        image = detectron2.data.detection_utils.read_image(path, "BGR")
        out = predictor(image)["instances"]
        rows = torch.column_stack([out.pred_boxes.tensor, out.scores, out.pred_classes])
        found[path.name] = rows.double().numpy().round(5).tolist()
    return found


def arrays_of(checkpoint):
    return {name: tensor.numpy() for name, tensor in torch.load(checkpoint)["model"].items()}


def dump(contents, path):
    path.write_bytes(pickle.dumps(contents, protocol=2))
    return path


def save_as_zoo(arrays, path):
    return dump({"model": arrays, "__author__": "Detectron2 Model Zoo"}, path)


def stored_settings(settings):
    """The tensors in which older versions of Detectron2 kept some of their config."""
    arrays = {
        f"pixel_{part}": np.float32(settings[f"MODEL.PIXEL_{part.upper()}"]).reshape(3, 1, 1)
        for part in ("mean", "std")
    }
    roots = np.sqrt(settings["MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS"][0])
    for level, sizes in enumerate(settings["MODEL.ANCHOR_GENERATOR.SIZES"]):
        halves = np.concatenate([np.stack([size / roots, size * roots], 1) / 2 for size in sizes])
        name = f"proposal_generator.anchor_generator.cell_anchors.{level}"
        arrays[name] = np.hstack([-halves, halves]).astype(np.float32)
    return arrays


def caffe2_name(name):
    """Of a ResNet-50's tensor, as MSRA's R-50.pkl and Detectron's detectors have it."""
    last_blocks = {"2": 2, "3": 3, "4": 5, "5": 2}
    for pattern, replacement in [
        (r"^backbone\.(bottom_up\.)?|^proposal_generator\.|^roi_heads\.box_\w+\.", ""),
        (r"roi_heads\.mask_head\.mask_", "_[mask]_"),
        (r"roi_heads\.mask_head\.deconv", "conv5_mask"),
        (r"roi_heads\.mask_head\.predictor", "mask_fcn_logits"),
        (r"stem\.conv1\.norm", "res_conv1.norm"),
        (r"stem\.", ""),
        (r"\.shortcut", ".branch1"),
        (r"\.conv([123])", lambda m: ".branch2" + " abc"[int(m[1])]),
        (r"norm\.weight", "bn_gamma"),
        (r"norm\.bias", "bn_beta"),
        (r"norm\.", "bn_"),
        (r"fpn_lateral5", "fpn_inner_res5_2_sum"),
        (r"fpn_lateral(\d)", lambda m: f"fpn_inner_res{m[1]}_{last_blocks[m[1]]}_sum_lateral"),
        (r"fpn_output(\d)", lambda m: f"fpn_res{m[1]}_{last_blocks[m[1]]}_sum"),
        (r"rpn_head\.conv", "conv_rpn_fpn2"),
        (r"rpn_head\.objectness_logits", "rpn_cls_logits_fpn2"),
        (r"rpn_head\.anchor_deltas", "rpn_bbox_pred_fpn2"),
        (r"^fc(\d)", lambda m: f"fc{int(m[1]) + 5}"),
        (r"\.(w)eight$|\.(b)ias$", r"_\1\2"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name.replace(".", "_")


def save_as_caffe2(arrays, path):
    """A detector of Detectron's: norms folded, the background first, momenta beside the weights."""
    blobs = {caffe2_name(name): array for name, array in arrays.items()}
    for norm in [name.removesuffix("gamma") for name in blobs if name.endswith("bn_gamma")]:
        scale = blobs.pop(f"{norm}gamma") / np.sqrt(blobs.pop(f"{norm}running_var"))
        blobs[f"{norm}s"] = scale
        blobs[f"{norm}b"] = blobs.pop(f"{norm}beta") - scale * blobs.pop(f"{norm}running_mean")
        blobs[norm.replace("_bn_", "_b").replace("res_conv1", "conv1")] = np.zeros_like(scale)
    for field in "wb":
        blobs[f"cls_score_{field}"] = np.roll(blobs[f"cls_score_{field}"], 1, axis=0)
        deltas = blobs[f"bbox_pred_{field}"]
        blobs[f"bbox_pred_{field}"] = np.concatenate([np.ones_like(deltas[:4]), deltas])
        if (logits := blobs.get(f"mask_fcn_logits_{field}")) is not None:
            blobs[f"mask_fcn_logits_{field}"] = np.concatenate([np.ones_like(logits[:1]), logits])
    blobs |= {f"{name}_momentum": array + 1 for name, array in blobs.items() if name.endswith("_w")}
    return dump({"blobs": blobs, "cfg": "MODEL: {TYPE: generalized_rcnn}"}, path)


def pattern(width, height):
    y, x = np.mgrid[:height, :width]
    waves = [(x * y) // 23, (x // 19 * 83) ^ (y // 13 * 57), ((x - 50) ** 2 + y**2) // 41]
    return (np.stack(waves, axis=2) % 256).astype(np.uint8)


def draw_images(folder):
    """One to be enlarged, one to be shrunk, and one so wide that the long side decides."""
    paths = []
    for width, height in [(101, 77), (230, 311), (400, 97)]:
        paths.append(Path(folder) / f"{width}x{height}.png")
        Image.fromarray(pattern(width, height)).save(paths[-1])
    return paths


def variants(checkpoint):
    """The narrow model's weights in each form, with the config that Detectron2 needs for it."""
    arrays, folder = arrays_of(checkpoint), checkpoint.parent
    older = TORCHVISION_BODY | OTHER_ANCHORS
    stem = "backbone.bottom_up.stem.conv1.weight"
    with_settings = arrays | stored_settings(older) | {stem: arrays[stem] * np.float32(58)}
    return {
        "trained": (checkpoint, ZOO_CONFIG, {}),
        "older": (save_as_zoo(with_settings, folder / "older.pkl"), ZOO_CONFIG, older),
        "caffe2": (save_as_caffe2(arrays, folder / "caffe2.pkl"), CAFFE2_CONFIG, {}),
    }


def record(folder):
    """A new checkpoint, and Detectron2's detections from each of its variants."""
    checkpoint = save_checkpoint(config(ZOO_CONFIG, SMALL), folder)
    images = draw_images(folder)
    return checkpoint, {
        name: detections(config(published, SMALL | settings), weights, images)
        for name, (weights, published, settings) in variants(checkpoint).items()
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        checkpoint, found = record(folder)
        CHECKPOINT.write_bytes(
            lzma.compress(checkpoint.read_bytes(), preset=9 | lzma.PRESET_EXTREME)
        )
    DETECTIONS.write_text(json.dumps(found, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
