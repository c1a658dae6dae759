"""The names of retape's own plugins. Written by tools/stubs.py; do not edit."""

PROVIDED = {
    "collectives": """
        collectives.all_gather collectives.all_reduce collectives.broadcast distributed.ReduceOp
        distributed.Work distributed._agree distributed._average_all distributed._broadcast_all
        distributed.all_gather distributed.all_gather_into_tensor distributed.all_gather_object
        distributed.all_reduce distributed.barrier distributed.broadcast
        distributed.broadcast_object_list distributed.destroy_process_group
        distributed.gather_object distributed.get_backend distributed.get_rank
        distributed.get_world_size distributed.group distributed.init_process_group
        distributed.is_available distributed.is_initialized distributed.reduce
        distributed.scatter_object_list nn.SyncBatchNorm
    """,
    "composites": """
        F.bilinear F.celu F.celu_ F.channel_shuffle F.cosine_embedding_loss F.embedding_bag F.fold
        F.gaussian_nll_loss F.glu F.hardshrink F.hardsigmoid F.hardswish F.local_response_norm
        F.margin_ranking_loss F.max_unpool1d F.max_unpool2d F.max_unpool3d F.mish
        F.pairwise_distance F.pixel_shuffle F.pixel_unshuffle F.poisson_nll_loss F.prelu F.softmin
        F.softshrink F.softsign F.tanhshrink F.threshold F.threshold_ F.triplet_margin_loss F.unfold
        Tensor.__contains__ Tensor.__ilshift__ Tensor.__irshift__ Tensor.__lshift__
        Tensor.__rlshift__ Tensor.__rrshift__ Tensor.__rshift__ Tensor.absolute Tensor.absolute_
        Tensor.addmv Tensor.addmv_ Tensor.addr Tensor.addr_ Tensor.aminmax Tensor.arccos
        Tensor.arccos_ Tensor.arcsin Tensor.arcsin_ Tensor.arctan Tensor.arctan2 Tensor.arctan2_
        Tensor.arctan_ Tensor.argwhere Tensor.bincount Tensor.bitwise_left_shift
        Tensor.bitwise_left_shift_ Tensor.bitwise_right_shift Tensor.bitwise_right_shift_
        Tensor.count_nonzero Tensor.cummax Tensor.cummin Tensor.deg2rad Tensor.deg2rad_
        Tensor.divide Tensor.divide_ Tensor.fix Tensor.fix_ Tensor.fliplr Tensor.flipud Tensor.fmax
        Tensor.fmin Tensor.greater Tensor.greater_ Tensor.greater_equal Tensor.greater_equal_
        Tensor.hardshrink Tensor.heaviside Tensor.heaviside_ Tensor.histc Tensor.index_fill
        Tensor.index_fill_ Tensor.isneginf Tensor.isposinf Tensor.kthvalue Tensor.less Tensor.less_
        Tensor.less_equal Tensor.less_equal_ Tensor.masked_scatter Tensor.masked_scatter_
        Tensor.moveaxis Tensor.multiply Tensor.multiply_ Tensor.nanmean Tensor.nanmedian
        Tensor.nanquantile Tensor.nansum Tensor.negative Tensor.negative_ Tensor.not_equal
        Tensor.not_equal_ Tensor.prelu Tensor.quantile Tensor.rad2deg Tensor.rad2deg_ Tensor.ravel
        Tensor.rot90 Tensor.select_scatter Tensor.signbit Tensor.slice_scatter
        Tensor.split_with_sizes Tensor.subtract Tensor.subtract_ Tensor.swapaxes Tensor.swapdims
        Tensor.take Tensor.tensor_split Tensor.true_divide Tensor.true_divide_ amp.GradScaler
        cuda.amp.GradScaler nn.Bilinear nn.CELU nn.ChannelShuffle nn.CosineEmbeddingLoss
        nn.EmbeddingBag nn.Fold nn.GLU nn.GRU nn.GRUCell nn.GaussianNLLLoss nn.Hardshrink
        nn.Hardsigmoid nn.Hardswish nn.LSTM nn.LSTMCell nn.LocalResponseNorm nn.MarginRankingLoss
        nn.MaxUnpool1d nn.MaxUnpool2d nn.MaxUnpool3d nn.Mish nn.PReLU nn.PairwiseDistance
        nn.PixelShuffle nn.PixelUnshuffle nn.PoissonNLLLoss nn.RNN nn.RNNBase nn.RNNCell nn.Softmin
        nn.Softshrink nn.Softsign nn.Tanhshrink nn.Threshold nn.Transformer nn.TransformerDecoder
        nn.TransformerDecoderLayer nn.TransformerEncoder nn.TransformerEncoderLayer
        nn.TripletMarginLoss nn.Unfold nn.init.sparse_ nn.utils.parameters_to_vector
        nn.utils.parametrizations.spectral_norm nn.utils.parametrizations.weight_norm
        nn.utils.parametrize.ParametrizationList nn.utils.parametrize.cached
        nn.utils.parametrize.is_parametrized nn.utils.parametrize.register_parametrization
        nn.utils.parametrize.remove_parametrizations
        nn.utils.parametrize.type_before_parametrizations nn.utils.remove_spectral_norm
        nn.utils.remove_weight_norm nn.utils.rnn.PackedSequence nn.utils.rnn.pack_padded_sequence
        nn.utils.rnn.pack_sequence nn.utils.rnn.pad_packed_sequence nn.utils.rnn.pad_sequence
        nn.utils.rnn.unpack_sequence nn.utils.rnn.unpad_sequence nn.utils.spectral_norm
        nn.utils.vector_to_parameters nn.utils.weight_norm optim.ASGD optim.Adafactor optim.Adagrad
        optim.Adamax optim.Muon optim.NAdam optim.RAdam optim.Rprop
        optim.lr_scheduler.ChainedScheduler optim.lr_scheduler.ConstantLR
        optim.lr_scheduler.CosineAnnealingWarmRestarts optim.lr_scheduler.CyclicLR
        optim.lr_scheduler.LinearLR optim.lr_scheduler.MultiplicativeLR
        optim.lr_scheduler.OneCycleLR optim.lr_scheduler.PolynomialLR
        optim.lr_scheduler.SequentialLR optim.swa_utils.AveragedModel optim.swa_utils.SWALR
        optim.swa_utils.get_ema_avg_fn optim.swa_utils.get_ema_multi_avg_fn
        optim.swa_utils.get_swa_avg_fn optim.swa_utils.get_swa_multi_avg_fn
        optim.swa_utils.update_bn retape.GradScaler retape.absolute retape.addmv retape.addmv_
        retape.addr retape.aminmax retape.arccos retape.arcsin retape.arctan retape.arctan2
        retape.argwhere retape.bilinear retape.bincount retape.bitwise_left_shift
        retape.bitwise_right_shift retape.can_cast retape.celu retape.celu_ retape.channel_shuffle
        retape.concatenate retape.count_nonzero retape.cummax retape.cummin retape.deg2rad
        retape.deg2rad_ retape.divide retape.fix retape.fliplr retape.flipud retape.fmax retape.fmin
        retape.greater retape.greater_equal retape.hardshrink retape.heaviside retape.histc
        retape.index_fill retape.isin retape.isneginf retape.isposinf retape.kthvalue retape.less
        retape.less_equal retape.masked_scatter retape.moveaxis retape.multiply retape.nanmean
        retape.nanmedian retape.nanquantile retape.nansum retape.negative retape.not_equal
        retape.pairwise_distance retape.pixel_shuffle retape.pixel_unshuffle retape.prelu
        retape.quantile retape.rad2deg retape.rad2deg_ retape.ravel retape.result_type retape.rot90
        retape.rsub retape.select_scatter retape.signbit retape.slice_scatter
        retape.split_with_sizes retape.std_mean retape.subtract retape.swapaxes retape.swapdims
        retape.take retape.tensor_split retape.threshold retape.threshold_ retape.true_divide
        retape.unravel_index testing.assert_close
    """,
    "conv": """
        F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d
        retape.conv1d retape.conv2d retape.conv3d retape.conv_transpose1d retape.conv_transpose2d
        retape.conv_transpose3d
    """,
    "distributions": """
        distributions.AbsTransform distributions.AffineTransform distributions.Bernoulli
        distributions.Beta distributions.Binomial distributions.Categorical distributions.Cauchy
        distributions.Chi2 distributions.ComposeTransform distributions.Dirichlet
        distributions.Distribution distributions.ExpTransform distributions.Exponential
        distributions.Gamma distributions.Geometric distributions.Gumbel distributions.HalfCauchy
        distributions.HalfNormal distributions.Independent distributions.IndependentTransform
        distributions.Laplace distributions.LogNormal distributions.LowerCholeskyTransform
        distributions.MixtureSameFamily distributions.Multinomial distributions.MultivariateNormal
        distributions.Normal distributions.OneHotCategorical distributions.Poisson
        distributions.PowerTransform distributions.ReshapeTransform distributions.SigmoidTransform
        distributions.SoftmaxTransform distributions.SoftplusTransform
        distributions.StickBreakingTransform distributions.StudentT distributions.TanhTransform
        distributions.Transform distributions.TransformedDistribution distributions.Uniform
        distributions.Weibull distributions.biject_to distributions.constraints.Constraint
        distributions.constraints.boolean distributions.constraints.dependent
        distributions.constraints.dependent_property distributions.constraints.greater_than
        distributions.constraints.greater_than_eq distributions.constraints.half_open_interval
        distributions.constraints.independent distributions.constraints.integer_interval
        distributions.constraints.interval distributions.constraints.is_dependent
        distributions.constraints.less_than distributions.constraints.lower_cholesky
        distributions.constraints.lower_triangular distributions.constraints.multinomial
        distributions.constraints.nonnegative distributions.constraints.nonnegative_integer
        distributions.constraints.one_hot distributions.constraints.positive
        distributions.constraints.positive_definite distributions.constraints.positive_integer
        distributions.constraints.real distributions.constraints.real_vector
        distributions.constraints.simplex distributions.constraints.symmetric
        distributions.constraints.unit_interval distributions.identity_transform
        distributions.kl_divergence distributions.register_kl distributions.transform_to
        distributions.transforms.AbsTransform distributions.transforms.AffineTransform
        distributions.transforms.ComposeTransform distributions.transforms.ExpTransform
        distributions.transforms.IndependentTransform
        distributions.transforms.LowerCholeskyTransform distributions.transforms.PowerTransform
        distributions.transforms.ReshapeTransform distributions.transforms.SigmoidTransform
        distributions.transforms.SoftmaxTransform distributions.transforms.SoftplusTransform
        distributions.transforms.StickBreakingTransform distributions.transforms.TanhTransform
        distributions.transforms.Transform distributions.transforms._InverseTransform
        distributions.transforms.identity_transform distributions.utils._sum_rightmost
        distributions.utils.broadcast_all distributions.utils.clamp_probs
        distributions.utils.lazy_property distributions.utils.logits_to_probs
        distributions.utils.probs_to_logits
    """,
    "elementwise": """
        F.elu F.elu_ F.gelu F.hardtanh F.hardtanh_ F.leaky_relu F.leaky_relu_ F.logsigmoid F.relu
        F.relu6 F.relu_ F.selu F.sigmoid F.silu F.softplus F.tanh Tensor.__abs__ Tensor.__add__
        Tensor.__and__ Tensor.__eq__ Tensor.__floordiv__ Tensor.__ge__ Tensor.__gt__ Tensor.__iadd__
        Tensor.__iand__ Tensor.__ifloordiv__ Tensor.__imod__ Tensor.__imul__ Tensor.__invert__
        Tensor.__ior__ Tensor.__ipow__ Tensor.__isub__ Tensor.__itruediv__ Tensor.__ixor__
        Tensor.__le__ Tensor.__lt__ Tensor.__mod__ Tensor.__mul__ Tensor.__ne__ Tensor.__neg__
        Tensor.__or__ Tensor.__pow__ Tensor.__radd__ Tensor.__rand__ Tensor.__rfloordiv__
        Tensor.__rmod__ Tensor.__rmul__ Tensor.__ror__ Tensor.__rpow__ Tensor.__rsub__
        Tensor.__rtruediv__ Tensor.__rxor__ Tensor.__sub__ Tensor.__truediv__ Tensor.__xor__
        Tensor.abs Tensor.abs_ Tensor.acos Tensor.acos_ Tensor.acosh Tensor.acosh_ Tensor.add
        Tensor.add_ Tensor.addcdiv Tensor.addcdiv_ Tensor.addcmul Tensor.addcmul_ Tensor.angle
        Tensor.arccosh Tensor.arcsinh Tensor.arctanh Tensor.asin Tensor.asin_ Tensor.asinh
        Tensor.asinh_ Tensor.atan Tensor.atan2 Tensor.atan2_ Tensor.atan_ Tensor.atanh Tensor.atanh_
        Tensor.bitwise_and Tensor.bitwise_and_ Tensor.bitwise_not Tensor.bitwise_not_
        Tensor.bitwise_or Tensor.bitwise_or_ Tensor.bitwise_xor Tensor.bitwise_xor_ Tensor.ceil
        Tensor.ceil_ Tensor.clamp Tensor.clamp_ Tensor.clamp_max Tensor.clamp_max_ Tensor.clamp_min
        Tensor.clamp_min_ Tensor.clip Tensor.clip_ Tensor.copysign Tensor.copysign_ Tensor.cos
        Tensor.cos_ Tensor.cosh Tensor.cosh_ Tensor.digamma Tensor.digamma_ Tensor.div Tensor.div_
        Tensor.eq Tensor.eq_ Tensor.erf Tensor.erf_ Tensor.erfc Tensor.erfc_ Tensor.erfinv
        Tensor.erfinv_ Tensor.exp Tensor.exp2 Tensor.exp2_ Tensor.exp_ Tensor.expm1 Tensor.expm1_
        Tensor.floor Tensor.floor_ Tensor.floor_divide Tensor.floor_divide_ Tensor.fmod Tensor.fmod_
        Tensor.frac Tensor.frac_ Tensor.ge Tensor.ge_ Tensor.gt Tensor.gt_ Tensor.hypot
        Tensor.hypot_ Tensor.i0 Tensor.i0_ Tensor.isfinite Tensor.isinf Tensor.isnan Tensor.isreal
        Tensor.le Tensor.le_ Tensor.lerp Tensor.lerp_ Tensor.lgamma Tensor.lgamma_ Tensor.log
        Tensor.log10 Tensor.log10_ Tensor.log1p Tensor.log1p_ Tensor.log2 Tensor.log2_ Tensor.log_
        Tensor.logaddexp Tensor.logical_and Tensor.logical_and_ Tensor.logical_not
        Tensor.logical_not_ Tensor.logical_or Tensor.logical_or_ Tensor.logical_xor
        Tensor.logical_xor_ Tensor.logit Tensor.logit_ Tensor.lt Tensor.lt_ Tensor.masked_fill
        Tensor.masked_fill_ Tensor.maximum Tensor.minimum Tensor.mul Tensor.mul_ Tensor.nan_to_num
        Tensor.nan_to_num_ Tensor.ne Tensor.ne_ Tensor.neg Tensor.neg_ Tensor.nextafter
        Tensor.nextafter_ Tensor.polygamma Tensor.polygamma_ Tensor.pow Tensor.pow_
        Tensor.reciprocal Tensor.reciprocal_ Tensor.relu Tensor.relu_ Tensor.remainder
        Tensor.remainder_ Tensor.round Tensor.round_ Tensor.rsqrt Tensor.rsqrt_ Tensor.sgn
        Tensor.sgn_ Tensor.sigmoid Tensor.sigmoid_ Tensor.sign Tensor.sign_ Tensor.sin Tensor.sin_
        Tensor.sinc Tensor.sinc_ Tensor.sinh Tensor.sinh_ Tensor.sqrt Tensor.sqrt_ Tensor.square
        Tensor.square_ Tensor.sub Tensor.sub_ Tensor.tan Tensor.tan_ Tensor.tanh Tensor.tanh_
        Tensor.trunc Tensor.trunc_ Tensor.where Tensor.xlogy Tensor.xlogy_ retape.abs retape.abs_
        retape.acos retape.acos_ retape.acosh retape.acosh_ retape.add retape.addcdiv retape.addcmul
        retape.angle retape.arccosh retape.arcsinh retape.arctanh retape.asin retape.asin_
        retape.asinh retape.asinh_ retape.atan retape.atan2 retape.atan_ retape.atanh retape.atanh_
        retape.bitwise_and retape.bitwise_not retape.bitwise_or retape.bitwise_xor retape.ceil
        retape.ceil_ retape.clamp retape.clamp_ retape.clamp_max retape.clamp_max_ retape.clamp_min
        retape.clamp_min_ retape.clip retape.clip_ retape.complex retape.copysign retape.cos
        retape.cos_ retape.cosh retape.cosh_ retape.digamma retape.digamma_ retape.div retape.eq
        retape.erf retape.erf_ retape.erfc retape.erfc_ retape.erfinv retape.erfinv_ retape.exp
        retape.exp2 retape.exp2_ retape.exp_ retape.expm1 retape.expm1_ retape.floor retape.floor_
        retape.floor_divide retape.fmod retape.frac retape.frac_ retape.ge retape.gt retape.hypot
        retape.i0 retape.i0_ retape.isfinite retape.isinf retape.isnan retape.isreal retape.le
        retape.lerp retape.lgamma retape.lgamma_ retape.log retape.log10 retape.log10_ retape.log1p
        retape.log1p_ retape.log2 retape.log2_ retape.log_ retape.logaddexp retape.logical_and
        retape.logical_not retape.logical_or retape.logical_xor retape.logit retape.logit_ retape.lt
        retape.masked_fill retape.maximum retape.minimum retape.mul retape.nan_to_num
        retape.nan_to_num_ retape.ne retape.neg retape.neg_ retape.nextafter retape.polar
        retape.polygamma retape.pow retape.reciprocal retape.reciprocal_ retape.relu retape.relu_
        retape.remainder retape.round retape.round_ retape.rsqrt retape.rsqrt_ retape.selu
        retape.sgn retape.sigmoid retape.sigmoid_ retape.sign retape.sign_ retape.sin retape.sin_
        retape.sinc retape.sinc_ retape.sinh retape.sinh_ retape.sqrt retape.sqrt_ retape.square
        retape.square_ retape.sub retape.tan retape.tan_ retape.tanh retape.tanh_ retape.trunc
        retape.trunc_ retape.where retape.xlogy retape.xlogy_ special.digamma special.erf
        special.erfc special.erfcx special.erfinv special.exp2 special.expit special.expm1
        special.gammaln special.hermite_polynomial_h special.i0 special.i0e special.i1 special.i1e
        special.log1p special.log_ndtr special.logit special.ndtr special.ndtri special.polygamma
        special.psi special.round special.sinc special.xlog1py special.xlogy
    """,
    "fft": """
        Tensor.istft Tensor.stft fft.fft fft.fft2 fft.fftfreq fft.fftn fft.fftshift fft.hfft
        fft.hfft2 fft.hfftn fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.ihfft fft.ihfft2
        fft.ihfftn fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftfreq fft.rfftn
        retape.blackman_window retape.hamming_window retape.hann_window retape.istft retape.stft
    """,
    "indexing": """
        F.affine_grid F.embedding F.grid_sample F.one_hot F.pad Tensor.__getitem__
        Tensor.__setitem__ Tensor.diff Tensor.flip Tensor.gather Tensor.index_add Tensor.index_add_
        Tensor.index_copy Tensor.index_copy_ Tensor.index_put Tensor.index_put_ Tensor.index_select
        Tensor.masked_select Tensor.nonzero Tensor.repeat Tensor.repeat_interleave Tensor.roll
        Tensor.scatter Tensor.scatter_ Tensor.scatter_add Tensor.scatter_add_ Tensor.scatter_reduce
        Tensor.scatter_reduce_ Tensor.take_along_dim Tensor.tile Tensor.tril Tensor.tril_
        Tensor.triu Tensor.triu_ Tensor.unique Tensor.unique_consecutive retape.atleast_1d
        retape.atleast_2d retape.atleast_3d retape.broadcast_shapes retape.broadcast_tensors
        retape.bucketize retape.cartesian_prod retape.cat retape.column_stack retape.combinations
        retape.concat retape.cumulative_trapezoid retape.diff retape.dstack retape.flip
        retape.gather retape.gradient retape.hstack retape.index_add retape.index_copy
        retape.index_put retape.index_put_ retape.index_select retape.masked_select retape.nonzero
        retape.repeat_interleave retape.roll retape.row_stack retape.scatter retape.scatter_add
        retape.scatter_reduce retape.searchsorted retape.stack retape.take_along_dim retape.tile
        retape.trapezoid retape.trapz retape.tril retape.tril_indices retape.triu
        retape.triu_indices retape.unique retape.unique_consecutive retape.vstack
    """,
    "linalg": """
        Tensor.cholesky Tensor.cholesky_inverse Tensor.cholesky_solve Tensor.cov Tensor.cross
        Tensor.det Tensor.diag_embed Tensor.dist Tensor.inner Tensor.inverse Tensor.kron
        Tensor.logdet Tensor.matrix_exp Tensor.matrix_power Tensor.pinverse Tensor.qr Tensor.slogdet
        Tensor.svd Tensor.triangular_solve Tensor.vdot linalg.LinAlgError linalg.cholesky
        linalg.cholesky_ex linalg.cross linalg.det linalg.diagonal linalg.eig linalg.eigh
        linalg.eigvals linalg.eigvalsh linalg.inv linalg.inv_ex linalg.lstsq linalg.lu
        linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_exp linalg.matrix_norm
        linalg.matrix_power linalg.matrix_rank linalg.multi_dot linalg.pinv linalg.qr linalg.slogdet
        linalg.solve linalg.solve_ex linalg.solve_triangular linalg.svd linalg.svdvals linalg.vecdot
        retape.block_diag retape.cdist retape.cholesky retape.cholesky_inverse retape.cholesky_solve
        retape.cov retape.cross retape.det retape.diag_embed retape.dist retape.inner retape.inverse
        retape.kron retape.logdet retape.lu_unpack retape.matrix_exp retape.matrix_power
        retape.pinverse retape.qr retape.slogdet retape.svd retape.triangular_solve retape.vdot
    """,
    "matmul": """
        F.linear Tensor.__matmul__ Tensor.addmm Tensor.addmm_ Tensor.baddbmm Tensor.baddbmm_
        Tensor.bmm Tensor.dot Tensor.matmul Tensor.mm Tensor.mv Tensor.outer linalg.matmul
        retape.addmm retape.baddbmm retape.bmm retape.dot retape.einsum retape.matmul retape.mm
        retape.mv retape.outer retape.tensordot
    """,
    "normalization": """
        F.batch_norm F.binary_cross_entropy F.binary_cross_entropy_with_logits F.cosine_similarity
        F.cross_entropy F.group_norm F.huber_loss F.instance_norm F.kl_div F.l1_loss F.layer_norm
        F.mse_loss F.nll_loss F.normalize F.rms_norm F.scaled_dot_product_attention F.smooth_l1_loss
    """,
    "pooling": """
        F.adaptive_avg_pool1d F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool1d
        F.adaptive_max_pool2d F.adaptive_max_pool3d F.avg_pool1d F.avg_pool2d F.avg_pool3d
        F.interpolate F.max_pool1d F.max_pool2d F.max_pool3d
    """,
    "random": """
        F.dropout F.dropout1d F.dropout2d F.dropout3d Tensor.bernoulli Tensor.bernoulli_
        Tensor.exponential_ Tensor.multinomial Tensor.normal_ Tensor.random_ Tensor.uniform_
        cuda.get_rng_state cuda.get_rng_state_all cuda.initial_seed cuda.manual_seed
        cuda.manual_seed_all cuda.set_rng_state cuda.set_rng_state_all quasirandom.SobolEngine
        retape.Generator retape.bernoulli retape.get_rng_state retape.initial_seed
        retape.manual_seed retape.multinomial retape.normal retape.rand retape.rand_like
        retape.randint retape.randint_like retape.randn retape.randn_like retape.randperm
        retape.seed retape.set_rng_state
    """,
    "reductions": """
        F.log_softmax F.softmax Tensor.all Tensor.allclose Tensor.amax Tensor.amin Tensor.any
        Tensor.argmax Tensor.argmin Tensor.argsort Tensor.cumprod Tensor.cumprod_ Tensor.cumsum
        Tensor.cumsum_ Tensor.equal Tensor.isclose Tensor.log_softmax Tensor.logcumsumexp
        Tensor.logsumexp Tensor.max Tensor.mean Tensor.median Tensor.min Tensor.mode Tensor.norm
        Tensor.prod Tensor.softmax Tensor.sort Tensor.std Tensor.sum Tensor.topk Tensor.trace
        Tensor.var linalg.norm linalg.vector_norm retape.all retape.allclose retape.amax retape.amin
        retape.any retape.argmax retape.argmin retape.argsort retape.cumprod retape.cumsum
        retape.equal retape.isclose retape.log_softmax retape.logcumsumexp retape.logsumexp
        retape.max retape.mean retape.median retape.min retape.mode retape.norm retape.prod
        retape.softmax retape.sort retape.std retape.sum retape.topk retape.trace retape.var
        retape.var_mean special.log_softmax special.logsumexp special.softmax
    """,
    "torch": """
        serialization.add_safe_globals serialization.clear_safe_globals
        serialization.get_safe_globals serialization.safe_globals
    """,
}
