"""Stands in for a training service: a line of JSON in, a support vector machine's score out."""

import json
import socketserver

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

images, labels = load_digits(return_X_y=True)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        model = SVC(**json.loads(self.rfile.readline()))
        accuracy = cross_val_score(model, images[:450] / 16, labels[:450], cv=3).mean()
        self.wfile.write(json.dumps({"val_acc": accuracy}).encode() + b"\n")


if __name__ == "__main__":
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
