"""The names of an exported model's files."""

PROGRAM, ONNX, CLASSES, CARD = "model.pt2", "model.onnx", "classes.json", "model-card.md"
