"""Twelve losses from several fields of science. The engine has been tuned on them."""

import numpy as np

from . import Draw, Workload, named


def risk_parity(scale):
    """Portfolio weights under which every asset carries the same share of the variance."""

    def loss(xp, logits, covariance):
        weights = xp.softmax(logits, 0)
        risks = weights * (covariance @ weights)
        return ((risks / risks.sum() - 1 / n) ** 2).sum()

    draw, n = Draw(), round(43 * scale**0.5)
    returns = draw(251, n, std=0.01) + draw(251, 1, std=0.01)
    return Workload(loss, [draw(n, std=0.3)], [np.cov(returns, rowvar=False)])


def yield_curve(scale):
    """Svensson's curve of interest rates, fitted to the prices of coupon bonds."""

    def loss(xp, beta, log_tau, times, cash_flows, prices, durations):
        short, long = times / xp.exp(log_tau[0]), times / xp.exp(log_tau[1])
        slope = (1 - xp.exp(-short)) / short
        first_hump = slope - xp.exp(-short)
        second_hump = (1 - xp.exp(-long)) / long - xp.exp(-long)
        rates = beta[0] + beta[1] * slope + beta[2] * first_hump + beta[3] * second_hump
        fitted = (cash_flows * xp.exp(-rates * times)).sum(1)
        return (((fitted - prices) / durations) ** 2).mean()

    draw, n, payments = Draw(), 157 * scale, np.arange(59)
    times = draw.rng.uniform(0.02, 0.5, (n, 1)) + 0.5 * payments
    last = draw.indices(len(payments), n, 1)
    cash_flows = draw.rng.uniform(0.5, 3, (n, 1)) * (payments <= last) + 100 * (payments == last)
    durations = (cash_flows * times).sum(1) / cash_flows.sum(1)
    params = [np.array([0.04, -0.02, 0.01, 0.015]), np.log([1.7, 9.0])]
    return Workload(loss, params, [times, cash_flows, draw(n, std=5, mean=100), durations])


def ordered_probit(scale):
    """The negative log likelihood of survey answers on a five-point scale, with ordered cut points."""

    def loss(xp, beta, first_cut, log_gaps, X, answers):
        cuts = xp.cumsum(xp.concatenate([first_cut, xp.exp(log_gaps)], 0), 0)
        below = 0.5 * (1 + xp.erf((cuts - (X @ beta)[:, None]) / 2**0.5))
        chances = xp.concatenate([below[:, :1], below[:, 1:] - below[:, :-1], 1 - below[:, -1:]], 1)
        return -(answers * xp.log(chances)).sum()

    draw, n = Draw(), 811 * scale
    params = [draw(9, std=0.2), np.array([-1.2]), draw(3, std=0.2, mean=-0.2)]
    return Workload(loss, params, [draw(n, 9), np.eye(5)[draw.indices(5, n)]])


def aftershocks(scale):
    """The negative log likelihood of an earthquake catalogue, where each event triggers more by Omori's law."""

    def loss(xp, theta, times, magnitudes):
        background, gain, alpha, c, p = xp.exp(theta)
        productivity = gain * xp.exp(alpha * magnitudes)
        lags = times[:, None] - times[None, :]
        triggered = xp.where(lags > 0, productivity * (xp.abs(lags) + c) ** -p, 0.0)
        expected = productivity * (c ** (1 - p) - (days - times + c) ** (1 - p)) / (p - 1)
        return background * days + expected.sum() - xp.log(background + triggered.sum(1)).sum()

    draw, n, days = Draw(), round(613 * scale**0.5), 365
    data = [np.sort(draw.rng.uniform(0, days, n)), draw.rng.exponential(0.43, n)]
    return Workload(loss, [np.log([0.6, 0.02, 1.3, 0.015, 1.15])], data)


def phylogeny(scale):
    """Felsenstein's likelihood of four DNA sequences on a tree, with three rates of mutation across sites."""

    def loss(xp, log_lengths, log_rates, logits, tips, identity):
        frequencies = xp.softmax(logits, 0)
        kept = xp.exp(-xp.exp(log_lengths[:, None] + log_rates))[:, :, None, None]
        P = kept * identity + (1 - kept) * frequencies  # branch, rate, from, to
        leaves = xp.einsum("brij,bsj->brsi", P[:4], tips)
        inner = xp.einsum("rij,rsj->rsi", P[4], leaves[2] * leaves[3])
        sites = (leaves[0] * leaves[1] * inner) @ frequencies
        return -xp.log(sites.mean(0)).sum()

    draw = Draw()
    params = [draw(5, std=0.4, mean=-1.5), np.log([0.3, 1.0, 2.5]), draw(4, std=0.2)]
    return Workload(loss, params, [np.eye(4)[draw.indices(4, 4, 1847 * scale)], np.eye(4)])


def gene_counts(scale):
    """The zero-inflated negative binomial likelihood of each gene's count in each cell."""

    def loss(xp, beta, log_dispersion, dropout_logits, design, log_depth, counts):
        log_mean = design @ beta + log_depth[:, None]
        r, dropout = xp.exp(-log_dispersion), xp.sigmoid(dropout_logits)
        log_total = xp.log(r + xp.exp(log_mean))
        log_zero = r * (xp.log(r) - log_total)
        log_count = xp.gammaln(counts + r) - xp.gammaln(r) + log_zero + counts * (log_mean - log_total)
        if_zero = xp.log(dropout + (1 - dropout) * xp.exp(log_zero))
        return -xp.where(counts == 0, if_zero, xp.log(1 - dropout) + log_count).sum() / cells

    draw, cells, genes = Draw(), 389 * scale, 523
    counts = draw.rng.negative_binomial(2, 0.4, (cells, genes)) * draw.flags(cells, genes)
    params = [draw(6, genes, std=0.3), draw(genes, std=0.5), draw(genes, mean=-1)]
    return Workload(loss, params, [draw(cells, 6), draw(cells, std=0.3, mean=1), counts])


def band_structure(scale):
    """A tight-binding model's site energies and hoppings, fitted to a crystal's bands."""

    def loss(xp, onsite, hoppings, k, neighbours, bands):
        H = xp.einsum("kr,rij->kij", xp.cos(k @ neighbours.T), hoppings)
        energies = xp.eigvalsh(xp.diag(onsite) + H + H.swapaxes(1, 2))
        return ((energies - bands) ** 2).mean()

    draw, n, orbitals = Draw(), 119 * scale, 9
    params = [np.linspace(-4, 4, orbitals), draw(7, orbitals, orbitals, std=0.15)]
    neighbours = np.concatenate([np.eye(3), 1 - np.eye(3), np.ones((1, 3))])
    data = [draw.rng.uniform(-np.pi, np.pi, (n, 3)), neighbours, np.sort(draw(n, orbitals, std=3))]
    return Workload(loss, params, data)


def wavefront(scale):
    """A telescope's aberrations, from images of a star at several settings of the focus."""

    def loss(xp, coefficients, modes, aperture, defocus, images):
        phase = xp.einsum("m,mij->ij", coefficients, modes) + defocus
        intensity = xp.abs(xp.fft2(aperture * xp.exp(1j * phase))) ** 2
        expected = 1e5 * intensity / intensity.sum(axis=(1, 2), keepdims=True) + 2
        return (expected - images * xp.log(expected)).mean()

    draw, n, exposures = Draw(), 105, 3 * scale
    y, x = np.mgrid[-2 : 2 : n * 1j, -2 : 2 : n * 1j]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    aperture = ((radius > 0.2) & (radius < 1)).astype(float)
    orders = [(d, m) for d in range(1, 5) for m in range(-d, d + 1, 2)]
    modes = np.stack([aperture * radius**d * (np.sin if m < 0 else np.cos)(m * angle) for d, m in orders])
    defocus = np.linspace(-3, 3, exposures)[:, None, None] * radius**2
    images = draw.rng.poisson(11, (exposures, n, n)).astype(float)
    return Workload(loss, [draw(len(modes), std=0.4)], [modes, aperture, defocus, images])


def spin_pulse(scale):
    """An MRI pulse that tips the spins of one slice, by stepping the Bloch equations with relaxation."""

    def loss(xp, pulse, offsets, zeros, wanted):
        cos, sin = 0.998 * xp.cos(offsets), 0.998 * xp.sin(offsets)

        def step(angle, x, y, z):
            c, s = xp.cos(angle), xp.sin(angle)
            y, z = c * y + s * z, c * z - s * y
            return cos * x + sin * y, cos * y - sin * x, 1 + 0.9995 * (z - 1)

        x, y, _ = xp.scan(step, (zeros, zeros, zeros + 1), pulse)
        return ((x**2 + y**2 - wanted) ** 2).mean() + 0.1 * (xp.diff(pulse) ** 2).sum()

    n, pulse = 301 * scale, np.sinc(np.linspace(-3, 3, 75))
    offsets = np.linspace(-1, 1, n)
    data = [offsets, np.zeros(n), (np.abs(offsets) < 0.25).astype(float)]
    return Workload(loss, [0.5 * np.pi * pulse / pulse.sum()], data)


def synthesiser(scale):
    """Decaying partials matched to a recorded note by their short-time spectra."""

    def loss(xp, log_amplitudes, log_decays, pitches, t, frames, window, target):
        envelopes = xp.exp(log_amplitudes[:, None] - xp.exp(log_decays)[:, None] * t)
        sound = (envelopes * xp.sin(2 * np.pi * pitches[:, None] * t)).sum(0)
        spectra = xp.abs(xp.rfft(sound[frames] * window))
        return xp.abs(spectra - target).mean() + xp.abs(xp.log(spectra + 1e-2) - xp.log(target + 1e-2)).mean()

    draw, n, harmonics = Draw(), 11_025 * scale, np.arange(1, 18)
    frames = np.arange(0, n - 399, 160)[:, None] + np.arange(400)
    params = [-np.log(harmonics), np.log(2 + 0.5 * harmonics), 220 * harmonics + draw(len(harmonics), std=3)]
    data = [np.arange(n) / 16_000, frames, np.hanning(400), np.exp(draw(len(frames), 201))]
    return Workload(loss, params, data)


def radiance_field(scale):
    """A small network of density and colour, composited along rays and compared with the pixels."""

    def loss(xp, W1, b1, W2, b2, origins, directions, depths, frequencies, pixels):
        points = origins[:, None, :] + depths[:, :, None] * directions[:, None, :]
        angles = (points[..., None] * frequencies).reshape((rays, samples, -1))
        features = xp.concatenate([points, xp.sin(angles), xp.cos(angles)], 2)
        out = xp.linear(xp.relu(xp.linear(features, W1, b1)), W2, b2)
        thickness = xp.softplus(out[..., 0]) * spacing
        weights = (1 - xp.exp(-thickness)) * xp.exp(thickness - xp.cumsum(thickness, 1))
        colours = (weights[..., None] * xp.sigmoid(out[..., 1:])).sum(1)
        return ((colours - pixels) ** 2).mean()

    draw, rays, samples = Draw(np.float32), 333 * scale, 45
    spacing = 2 / samples
    depths = (spacing * (np.arange(samples) + draw.rng.random((rays, samples)))).astype(np.float32)
    directions = draw(rays, 3)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    frequencies, pixels = 2 ** np.arange(4, dtype=np.float32), draw.rng.random((rays, 3), np.float32)
    data = [draw(rays, 3, std=0.3), directions, depths, frequencies, pixels]
    return Workload(loss, draw.layer(27, 56) + draw.layer(56, 4), data)


def clipped_policy(scale):
    """Proximal policy optimisation of a Gaussian policy, with a value head and a bonus for entropy."""

    def loss(xp, W, b, W_mean, b_mean, w_value, log_std, states, actions, old_log_p, advantages, returns):
        h = xp.tanh(xp.linear(states, W, b))
        z = (actions - xp.linear(h, W_mean, b_mean)) / xp.exp(log_std)
        ratio = xp.exp((-0.5 * z**2 - log_std).sum(1) - old_log_p)
        advantages = (advantages - advantages.mean()) / (xp.std(advantages) + 1e-8)
        gain = xp.minimum(ratio * advantages, xp.clip(ratio, 0.8, 1.2) * advantages).mean()
        return 0.5 * ((h @ w_value - returns) ** 2).mean() - gain - 0.01 * log_std.sum()

    draw, n = Draw(np.float32), 499 * scale
    (W, b), (W_mean, b_mean) = draw.layer(17, 75), draw.layer(75, 6)
    states, noise = draw(n, 17), draw(n, 6)
    actions = np.tanh(states @ W + b) @ W_mean + b_mean + noise
    params = [W, b, W_mean, b_mean, draw(75, std=0.1), draw(6, std=0.08)]
    return Workload(loss, params, [states, actions, -0.5 * (noise**2).sum(1), draw(n), draw(n)])


WORKLOADS = named(
    risk_parity, yield_curve, ordered_probit, aftershocks, phylogeny, gene_counts, band_structure, wavefront,
    spin_pulse, synthesiser, radiance_field, clipped_policy,
)  # fmt: skip
