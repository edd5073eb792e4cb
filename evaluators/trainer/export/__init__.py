"""Hand over a search's best model as files that need nothing of this project."""

PROGRAM, ONNX, CLASSES, CARD = "model.pt2", "model.onnx", "classes.json", "model-card.md"
