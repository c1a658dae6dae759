"""A scikit-learn classifier, which is trained and then pickled."""

import pickle

import skorch
from common import normal, report, seed_weights
from torch import nn

x = normal(1, 100, 4).numpy()
module = seed_weights(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(-1)))
net = skorch.NeuralNetClassifier(module, max_epochs=4, lr=0.5, verbose=0).fit(x, x[:, :3].argmax(1))
again = pickle.loads(pickle.dumps(net))
report([*net.history[:, "train_loss"], again.predict_proba(x).min()])
