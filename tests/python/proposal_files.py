"""Proposals in each format, written by the libraries that users write them with."""

import json
import pickle
import struct

import numpy as np
import scipy.io


def read_own(path):
    """{"split/file name": boxes}, by the layout in docs/proposals.md."""
    data = path.read_bytes()
    magic, version, images, index_bytes = struct.unpack_from("<8sIIQ", data)
    assert (magic, version) == (b"\x89MTPROP\n", 1)
    records = np.frombuffer(data, "<i4", 3 * images, 32).reshape(-1, 3)
    names = data[32 + 12 * images : 32 + index_bytes].decode().split("\0")
    corners = np.frombuffer(data, "<u2", offset=32 + index_bytes).reshape(-1, 4)
    assert len(corners) == records[:, 2].sum()
    found = {}
    for name, (width, height, count) in zip(names, records, strict=False):
        units = 2.0 ** -np.floor(np.log2(65535 / np.array([width, height] * 2)))
        found[name], corners = corners[:count] * units, corners[count:]
    return found


def objects(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def selective_search(boxes):
    return (boxes + [1, 1, 0, 0])[:, [1, 0, 3, 2]]


class Table:
    """Images with their boxes and scores, in no particular order."""

    def __init__(self, ids, names, boxes, scores):
        self.ids, self.names, self.boxes, self.scores = ids, names, boxes, scores
        self.stems = [name.rpartition(".")[0] for name in names]
        self.scored = [np.column_stack(pair) for pair in zip(boxes, scores, strict=True)]
        self.ranked = [b[np.argsort(-s, kind="stable")] for b, s in zip(boxes, scores, strict=True)]

    def detectron2(self, **changes):
        return {"ids": self.ids, "boxes": self.boxes, "objectness_logits": self.scores} | changes

    def by_id(self):
        return [self.ranked[index] for index in np.argsort(self.ids)]

    def results(self, key="image_id"):
        """With the images interleaved."""
        rows = [
            (place, {key: image, "bbox": box.tolist(), "score": float(score)})
            for image, boxes, scores in zip(
                self.ids if key == "image_id" else self.names, self.boxes, self.scores, strict=True
            )
            for place, (box, score) in enumerate(zip(xywh(boxes), scores, strict=True))
        ]
        return [row for _, row in sorted(rows, key=lambda pair: pair[0] // 3)]


def write_pickle(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def pickled(make, protocol=4):
    return ".pkl", lambda path, table: write_pickle(path, make(table), protocol)


def archived(make, save=np.savez):
    return ".npz", lambda path, table: save(path, **make(table))


def matlab(make, **options):
    return ".mat", lambda path, table: scipy.io.savemat(path, make(table), **options)


def results(key):
    return ".json", lambda path, table: path.write_text(json.dumps(table.results(key)))


def folder(suffix, write, keys="stems"):
    def write_all(path, table):
        path.mkdir()
        for key, rows in zip(getattr(table, keys), table.scored, strict=True):
            write(path / f"{key}{suffix}", rows)

    return "", write_all


def write_spreadsheet(path, rows):
    """As a German Excel saves it, with the columns in another order and two to ignore."""
    values = np.column_stack([range(len(rows)), rows[:, 4], xywh(rows[:, :4])])
    lines = [";score;x;y;width;height;note", *(";".join(map(str, row)) for row in values)]
    path.write_text("\r\n".join(lines).replace(".", ","), "utf-8-sig")


def write_big_endian_mat(path, rows):
    def element(kind, data):
        return struct.pack(">II", kind, len(data)) + data + bytes(-len(data) % 8)

    parts = [
        element(6, struct.pack(">II", 6, 0)),
        element(5, struct.pack(">ii", *rows.shape)),
        element(1, b"boxes"),
        element(9, rows.astype(">f8").tobytes("F")),
    ]
    path.write_bytes(b"MATLAB 5.0".ljust(124) + b"\1\0MI" + element(14, b"".join(parts)))
    assert np.array_equal(scipy.io.loadmat(path)["boxes"], rows)


def write_npy_3(path, rows):
    with path.open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(rows.astype(">f8")), (3, 0))


def cells(boxes, dtype=float):
    return objects([selective_search(each).astype(dtype) for each in boxes])


FORMATS = {
    **{f"detectron2-{n}": pickled(lambda t: t.detectron2(bbox_mode=0), n) for n in (0, 2, 4, 5)},
    "detectron": pickled(
        lambda t: {"indexes": np.array(t.ids), "boxes": t.boxes, "scores": t.scores, "cfg": "A: 1"}
    ),
    "xywh-mode": pickled(lambda t: t.detectron2(boxes=list(map(xywh, t.boxes)), bbox_mode=1)),
    "text-ids": pickled(lambda t: t.detectron2(ids=list(map(str, t.ids)))),
    "numpy-ids": pickled(lambda t: t.detectron2(ids=list(np.int32(t.ids)))),
    "stems": pickled(lambda t: t.detectron2(ids=np.array(t.stems))),
    "plain-lists": pickled(lambda t: {"ids": t.ids, "boxes": [rows.tolist() for rows in t.scored]}),
    "in-order": pickled(Table.by_id),
    "by-name": pickled(
        lambda t: {
            f"C:\\photos\\{name}": {"bboxes": boxes, "scores": scores}
            for name, boxes, scores in zip(t.names, t.boxes, t.scores, strict=True)
        }
    ),
    "npy-objects": (".npy", lambda path, t: np.save(path, objects(t.by_id()))),
    "npy-dictionary": (".npy", lambda path, t: np.save(path, t.detectron2())),
    "npz-objects": archived(
        lambda t: {"ids": t.names, "boxes": objects(t.boxes), "scores": objects(t.scores)}
    ),
    "npz-padded": archived(
        lambda t: {
            "ids": t.ids,
            "boxes": [np.pad(boxes, [(0, 64 - len(boxes)), (0, 0)]) for boxes in t.ranked],
        },
        np.savez_compressed,
    ),
    "npz-flat": archived(
        lambda t: {
            "image_ids": np.repeat(t.ids, list(map(len, t.boxes))),
            "boxes": np.concatenate(t.boxes).astype(np.int16),
            "scores": np.concatenate(t.scores),
        }
    ),
    "npz-by-image": archived(lambda t: dict(zip(t.stems, t.scored, strict=True))),
    "npz-unnamed": (".npz", lambda path, t: np.savez(path, *t.by_id())),
    "mat-in-order": matlab(lambda t: {"boxes": cells(t.by_id())}),
    "mat-named": matlab(
        lambda t: {"images": objects(t.stems), "boxes": cells(t.ranked, np.uint16), "by": {"a": 1}},
        do_compression=True,
    ),
    "mat-char-matrix": matlab(
        lambda t: {"images": t.names, "boxes": cells(t.boxes), "scores": objects(t.scores)}
    ),
    "mat-ids": matlab(lambda t: {"ids": np.double(t.ids), "boxes": cells(t.ranked)}),
    "results": results("image_id"),
    "results-by-name": results("file_name"),
    "folder-npy": folder(".npy", np.save),
    "folder-npy-3": folder(".npy", write_npy_3, "names"),
    "folder-npz": folder(
        ".npz", lambda path, rows: np.savez(path, bbox=rows[:, :4], scores=rows[:, 4:]), "ids"
    ),
    "folder-mat": folder("_boxes.mat", write_big_endian_mat),
    "folder-txt": folder(".txt", lambda path, rows: np.savetxt(path, rows, header="made by me")),
    "folder-csv": folder(".csv", write_spreadsheet),
}
