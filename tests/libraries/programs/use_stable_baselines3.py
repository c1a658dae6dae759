"""Q-learning on CartPole, with a model that is saved and reloaded."""

import tempfile

import torch
from common import report, seed_weights
from stable_baselines3 import DQN

losses, backward = [], torch.Tensor.backward
torch.Tensor.backward = lambda loss: (losses.append(loss.item()), backward(loss))
model = DQN("MlpPolicy", "CartPole-v1", learning_rate=1e-3, learning_starts=64, seed=0)
model.q_net_target.load_state_dict(seed_weights(model.q_net).state_dict())
model.learn(100)
with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/model")
    reloaded = DQN.load(f"{folder}/model")
report([losses[0], reloaded.q_net(torch.ones(1, 4)).sum().item(), *losses[1:]])
