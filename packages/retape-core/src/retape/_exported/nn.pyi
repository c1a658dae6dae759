# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape_collectives.sync_batch_norm import SyncBatchNorm as _sync_batch_norm_SyncBatchNorm
from retape_composites.layers import Bilinear as _layers_Bilinear
from retape_composites.layers import CELU as _layers_CELU
from retape_composites.layers import ChannelShuffle as _layers_ChannelShuffle
from retape_composites.layers import CosineEmbeddingLoss as _layers_CosineEmbeddingLoss
from retape_composites.layers import EmbeddingBag as _layers_EmbeddingBag
from retape_composites.layers import Fold as _layers_Fold
from retape_composites.layers import GLU as _layers_GLU
from retape_composites.layers import GaussianNLLLoss as _layers_GaussianNLLLoss
from retape_composites.layers import Hardshrink as _layers_Hardshrink
from retape_composites.layers import Hardsigmoid as _layers_Hardsigmoid
from retape_composites.layers import Hardswish as _layers_Hardswish
from retape_composites.layers import LocalResponseNorm as _layers_LocalResponseNorm
from retape_composites.layers import MarginRankingLoss as _layers_MarginRankingLoss
from retape_composites.layers import MaxUnpool1d as _layers_MaxUnpool1d
from retape_composites.layers import MaxUnpool2d as _layers_MaxUnpool2d
from retape_composites.layers import MaxUnpool3d as _layers_MaxUnpool3d
from retape_composites.layers import Mish as _layers_Mish
from retape_composites.layers import PReLU as _layers_PReLU
from retape_composites.layers import PairwiseDistance as _layers_PairwiseDistance
from retape_composites.layers import PixelShuffle as _layers_PixelShuffle
from retape_composites.layers import PixelUnshuffle as _layers_PixelUnshuffle
from retape_composites.layers import PoissonNLLLoss as _layers_PoissonNLLLoss
from retape_composites.layers import Softmin as _layers_Softmin
from retape_composites.layers import Softshrink as _layers_Softshrink
from retape_composites.layers import Softsign as _layers_Softsign
from retape_composites.layers import Tanhshrink as _layers_Tanhshrink
from retape_composites.layers import Threshold as _layers_Threshold
from retape_composites.layers import TripletMarginLoss as _layers_TripletMarginLoss
from retape_composites.layers import Unfold as _layers_Unfold
from retape_composites.recurrent import GRU as _recurrent_GRU
from retape_composites.recurrent import GRUCell as _recurrent_GRUCell
from retape_composites.recurrent import LSTM as _recurrent_LSTM
from retape_composites.recurrent import LSTMCell as _recurrent_LSTMCell
from retape_composites.recurrent import RNN as _recurrent_RNN
from retape_composites.recurrent import RNNBase as _recurrent_RNNBase
from retape_composites.recurrent import RNNCell as _recurrent_RNNCell
from retape_composites.transformer import Transformer as _transformer_Transformer
from retape_composites.transformer import TransformerDecoder as _transformer_TransformerDecoder
from retape_composites.transformer import TransformerDecoderLayer as _transformer_TransformerDecoderLayer
from retape_composites.transformer import TransformerEncoder as _transformer_TransformerEncoder
from retape_composites.transformer import TransformerEncoderLayer as _transformer_TransformerEncoderLayer

Bilinear = _layers_Bilinear
CELU = _layers_CELU
ChannelShuffle = _layers_ChannelShuffle
CosineEmbeddingLoss = _layers_CosineEmbeddingLoss
EmbeddingBag = _layers_EmbeddingBag
Fold = _layers_Fold
GLU = _layers_GLU
GRU = _recurrent_GRU
GRUCell = _recurrent_GRUCell
GaussianNLLLoss = _layers_GaussianNLLLoss
Hardshrink = _layers_Hardshrink
Hardsigmoid = _layers_Hardsigmoid
Hardswish = _layers_Hardswish
LSTM = _recurrent_LSTM
LSTMCell = _recurrent_LSTMCell
LocalResponseNorm = _layers_LocalResponseNorm
MarginRankingLoss = _layers_MarginRankingLoss
MaxUnpool1d = _layers_MaxUnpool1d
MaxUnpool2d = _layers_MaxUnpool2d
MaxUnpool3d = _layers_MaxUnpool3d
Mish = _layers_Mish
PReLU = _layers_PReLU
PairwiseDistance = _layers_PairwiseDistance
PixelShuffle = _layers_PixelShuffle
PixelUnshuffle = _layers_PixelUnshuffle
PoissonNLLLoss = _layers_PoissonNLLLoss
RNN = _recurrent_RNN
RNNBase = _recurrent_RNNBase
RNNCell = _recurrent_RNNCell
Softmin = _layers_Softmin
Softshrink = _layers_Softshrink
Softsign = _layers_Softsign
SyncBatchNorm = _sync_batch_norm_SyncBatchNorm
Tanhshrink = _layers_Tanhshrink
Threshold = _layers_Threshold
Transformer = _transformer_Transformer
TransformerDecoder = _transformer_TransformerDecoder
TransformerDecoderLayer = _transformer_TransformerDecoderLayer
TransformerEncoder = _transformer_TransformerEncoder
TransformerEncoderLayer = _transformer_TransformerEncoderLayer
TripletMarginLoss = _layers_TripletMarginLoss
Unfold = _layers_Unfold
