"""Twelve losses as learners, teachers and scientists write them.

Written blind, without reading autograd_mini or timing any engine; never change a workload for how fast it runs.
"""

import numpy as np

from . import Draw, Workload, named


def enzyme_kinetics(scale):
    """Michaelis and Menten's reaction rate with a competitive inhibitor, by least squares."""

    def loss(xp, log_constants, substrate, inhibitor, rates):
        v_max, k_m, k_i = xp.exp(log_constants)
        predicted = v_max * substrate / (k_m * (1 + inhibitor / k_i) + substrate)
        return ((predicted - rates) ** 2).sum()

    draw, n = Draw(), 63 * scale
    substrate, inhibitor = np.exp(draw(n)), draw.rng.uniform(0, 2, n)
    rates = 3 * substrate / (0.8 + inhibitor + substrate) + draw(n, std=0.05)
    return Workload(loss, [np.log([2.5, 1.0, 0.6])], [substrate, inhibitor, rates])


def factor_analysis(scale):
    """The maximum-likelihood discrepancy between a questionnaire's covariance and a model with five factors."""

    def loss(xp, loadings, log_uniqueness, covariance):
        implied = loadings @ loadings.T + xp.diag(xp.exp(log_uniqueness))
        return xp.slogdet(implied)[1] + xp.trace(xp.solve(implied, covariance))

    draw, n = Draw(), round(27 * scale ** (1 / 3))
    answers = draw(401, 5) @ draw(5, n, std=0.5) + draw(401, n)
    return Workload(loss, [draw(n, 5, std=0.5), draw(n, std=0.2)], [np.cov(answers, rowvar=False)])


def activity_coefficients(scale):
    """The NRTL model of a liquid of four components, fitted to vapour pressures at several temperatures."""

    def loss(xp, a, b, off_diagonal, x, temperatures, pure_pressures, pressures):
        tau = off_diagonal * (a + b / temperatures[:, None, None])
        G = xp.exp(-0.3 * tau)
        totals = xp.einsum("nk,nkj->nj", x, G)
        means = xp.einsum("nk,nkj->nj", x, tau * G) / totals
        log_gamma = means + xp.einsum("nj,nij->ni", x / totals, G * (tau - means[:, None, :]))
        predicted = (x * xp.exp(log_gamma) * pure_pressures).sum(1)
        return ((predicted / pressures - 1) ** 2).mean()

    draw, n = Draw(), 347 * scale
    x, temperatures = draw.rng.dirichlet(np.ones(4), n), draw.rng.uniform(300, 370, n)
    pure = 101.3 * np.exp(4200 * (1 / np.array([329, 338, 351, 373]) - 1 / temperatures[:, None]))
    pressures = (x * pure).sum(1) * draw(n, std=0.05, mean=1.3)
    params = [draw(4, 4, std=0.3), draw(4, 4, std=80, mean=150)]
    return Workload(loss, params, [1 - np.eye(4), x, temperatures, pure, pressures])


def power_grid(scale):
    """The voltages and phase angles of a grid's buses, from meters of active and reactive power on its lines."""

    def loss(xp, voltages, angles, start, end, g, b, active, reactive, metered_voltages):
        v, w, gap = voltages[start], voltages[end], angles[start] - angles[end]
        p = g * v**2 - v * w * (g * xp.cos(gap) + b * xp.sin(gap))
        q = -b * v**2 - v * w * (g * xp.sin(gap) - b * xp.cos(gap))
        flows = ((p - active) ** 2 + (q - reactive) ** 2).sum() / 0.02**2
        return flows + (((voltages - metered_voltages) / 0.004) ** 2).sum()

    draw, buses, lines = Draw(), 2869 * scale, 4583 * scale
    start = draw.indices(buses, lines)
    end = (start + 1 + draw.indices(40, lines)) % buses
    admittance = 1 / (draw.rng.uniform(0.005, 0.03, lines) + 1j * draw.rng.uniform(0.04, 0.2, lines))
    data = [start, end, admittance.real.copy(), admittance.imag.copy(), draw(lines), draw(lines, std=0.3)]
    params = [draw(buses, std=0.02, mean=1), draw(buses, std=0.05)]
    return Workload(loss, params, [*data, draw(buses, std=0.02, mean=1)])


def truss(scale):
    """The cross-sections of a cantilever's bars, for low weight and compliance within a limit on stress."""

    def loss(xp, log_areas, B, lengths, loads):
        areas = xp.exp(log_areas)
        stiffness = B.T @ ((modulus * areas / lengths)[:, None] * B)
        displacements = xp.solve(stiffness, loads)
        stresses = modulus * (B @ displacements) / lengths
        excess = xp.relu(xp.abs(stresses) - 2)
        return loads @ displacements + 0.1 * (areas @ lengths) + (excess**2).sum()

    modulus, rows, columns = 200.0, 5, round(15 * scale ** (1 / 3))
    nodes = np.mgrid[:columns, :rows].reshape(2, -1).T
    gaps = nodes[None, :] - nodes[:, None]
    first, second = np.nonzero(np.triu(np.abs(gaps).max(2) == 1) & (nodes[:, 0] > 0))
    lengths, bars = np.linalg.norm(gaps[first, second], axis=1), np.arange(len(first))
    B = np.zeros((len(bars), len(nodes), 2))
    B[bars, second] = gaps[first, second] / lengths[:, None]
    B[bars, first] = -B[bars, second]
    B = B[:, rows:].reshape(len(bars), -1).copy()  # the first column of nodes is fixed to the wall
    loads = np.zeros(B.shape[1])
    loads[-1] = -1
    return Workload(loss, [Draw()(len(bars), std=0.3)], [B, lengths, loads])


def radial_velocity(scale):
    """Three planets' orbits from their star's wobble, solving Kepler's equation by five Newton steps."""

    def loss(xp, log_periods, phases, logits, omega, amplitudes, log_jitter, t, velocities, errors):
        e = xp.sigmoid(logits)
        M = 2 * np.pi * t[:, None] / xp.exp(log_periods) + phases

        def newton(E):
            return (E - (E - e * xp.sin(E) - M) / (1 - e * xp.cos(E)),)

        (E,) = xp.iterate(newton, (M,), 5)
        anomaly = 2 * xp.arctan2(xp.sqrt(1 + e) * xp.sin(E / 2), xp.sqrt(1 - e) * xp.cos(E / 2))
        predicted = (amplitudes * (xp.cos(anomaly + omega) + e * xp.cos(omega))).sum(1)
        variance = errors**2 + xp.exp(2 * log_jitter)
        return 0.5 * ((velocities - predicted) ** 2 / variance + xp.log(variance)).sum()

    draw, n = Draw(), 457 * scale
    params = [np.log([14.65, 44.4, 261.0]), draw(3), draw(3, std=0.5, mean=-1.2), draw(3)]
    params += [np.array([71.0, 10.0, 5.0]), np.array(1.0)]
    data = [np.sort(draw.rng.uniform(0, 1500, n)), draw(n, std=50), draw.rng.uniform(1, 4, n)]
    return Workload(loss, params, data)


def rainfall_runoff(scale):
    """A soil store and a groundwater store in each catchment, fitted to a season of daily river flows."""

    def loss(xp, log_capacity, log_shape, recession_logits, series, zeros):
        capacity, shape, recession = xp.exp(log_capacity), xp.exp(log_shape), xp.sigmoid(recession_logits)

        def step(day, soil, ground, error):
            rain, demand, observed = day[0], day[1], day[2]
            wetness = xp.clip(soil / capacity, 0.01, 1.0)
            recharge = rain * wetness**shape
            evaporation = demand * xp.clip(wetness / 0.7, None, 1.0)
            flow = recession * (ground + recharge)
            soil, ground = soil + rain - recharge - evaporation, ground + recharge - flow
            return soil, ground, error + (flow - observed) ** 2

        _, _, error = xp.scan(step, (0.5 * capacity, zeros + 10, zeros), series)
        return error.mean() / days

    draw, days, n = Draw(), 91, 37 * scale
    rain = draw.rng.exponential(7, (days, n)) * draw.flags(days, n)
    series = np.stack([rain, draw.rng.uniform(1, 4, (days, n)), np.exp(draw(days, n, std=0.5))], 1)
    params = [draw(n, std=0.3, mean=5), draw(n, std=0.2, mean=0.7), draw(n, std=0.4, mean=-2)]
    return Workload(loss, params, [series, np.zeros(n)])


def capture_recapture(scale):
    """Animal density from camera traps, summing each animal's unknown home over a grid of habitat."""

    def loss(xp, beta, logit_p, log_sigma, habitat, squared_distances, captures):
        log_density = habitat @ beta
        p = xp.sigmoid(logit_p) * xp.exp(-squared_distances / (2 * xp.exp(2 * log_sigma)))  # trap, cell
        log_miss = xp.log1p(-p)
        histories = captures @ xp.log(p + 1e-12) + (nights - captures) @ log_miss
        seen = 1 - xp.exp(nights * log_miss.sum(0))
        return (xp.exp(log_density) * seen).sum() - xp.logsumexp(histories + log_density, 1).sum()

    draw, nights, animals, cells = Draw(), 11, 83, 1763 * scale
    traps, grid = np.mgrid[:7, :7].reshape(2, -1).T, draw.rng.uniform(-2, 8, (cells, 2))
    squared_distances = ((traps[:, None] - grid) ** 2).sum(2)
    chances = 0.25 * np.exp(-squared_distances.T[draw.indices(cells, 5 * animals)] / 1.5)
    captures = draw.rng.binomial(nights, chances)
    captures = captures[captures.any(1)][:animals].astype(float)
    params = [np.array([-2.8, 0.3, -0.2]), np.array(-1.3), np.array(0.0)]
    return Workload(loss, params, [np.c_[np.ones(cells), draw(cells, 2)], squared_distances, captures])


def mixed_logit(scale):
    """The simulated likelihood of repeated travel choices, with tastes that vary from person to person."""

    def loss(xp, means, spreads, attributes, chosen, draws):
        tastes = means + spreads * draws  # person, draw, attribute
        utilities = xp.einsum("ntjk,nrk->nrtj", attributes, tastes)
        log_chances = (chosen[:, None] * xp.log_softmax(utilities, 3)).sum(axis=(2, 3))
        return -xp.log(xp.exp(log_chances).mean(1)).sum()

    draw, people, trips, modes = Draw(), 361 * scale, 9, 4
    chosen = np.eye(modes)[draw.indices(modes, people, trips)]
    data = [draw(people, trips, modes, 6), chosen, draw(people, 75, 6)]
    return Workload(loss, [draw(6, std=0.4), draw(6, std=0.1, mean=0.4)], data)


def crystal_refinement(scale):
    """Atoms' positions and thermal motion, refined against the amplitudes of X-ray reflections."""

    def loss(xp, positions, b_factors, log_gain, hkl, resolution, form_factors, observed, weights):
        phases = 2 * np.pi * (hkl @ positions.T)
        f = form_factors * xp.exp(-resolution[:, None] * b_factors)
        amplitudes = xp.sqrt((f * xp.cos(phases)).sum(1) ** 2 + (f * xp.sin(phases)).sum(1) ** 2)
        return (weights * (observed - xp.exp(log_gain) * amplitudes) ** 2).sum() / weights.sum()

    draw, n, atoms = Draw(), 3907 * scale, 71
    hkl = draw.rng.integers([1, -13, -17], [12, 14, 18], (n, 3)).astype(float)
    resolution = ((hkl / [11.3, 13.9, 17.2]) ** 2).sum(1) / 4  # (sin(theta) / wavelength) ** 2
    form_factors = draw.rng.choice([6, 7, 8, 16], atoms) * np.exp(-2.5 * resolution[:, None])
    observed = draw.rng.rayleigh(50, n) * np.exp(-5.5 * resolution)
    params = [draw.rng.random((atoms, 3)), draw(atoms, std=0.5, mean=3), np.array(0.1)]
    return Workload(loss, params, [hkl, resolution, form_factors, observed, 1 / (1 + 0.05 * observed)])


def coupling_flow(scale):
    """The negative log likelihood of a normalising flow with two affine coupling layers."""

    def loss(xp, W1, b1, W2, b2, W3, b3, W4, b4, X):
        def couple(kept, moved, W_in, b_in, W_out, b_out):
            out = xp.linear(xp.relu(xp.linear(kept, W_in, b_in)), W_out, b_out)
            log_gain, shift = xp.tanh(out[:, :3]), out[:, 3:]
            return moved * xp.exp(log_gain) + shift, log_gain.sum(1)

        right, first = couple(X[:, :3], X[:, 3:], W1, b1, W2, b2)
        left, second = couple(right, X[:, :3], W3, b3, W4, b4)
        z = xp.concatenate([left, right], 1)
        return (0.5 * (z**2).sum(1) - first - second).mean()

    draw = Draw(np.float32)
    params = draw.layer(3, 60) + draw.layer(60, 6) + draw.layer(3, 60) + draw.layer(60, 6)
    return Workload(loss, params, [draw(750 * scale, 6)])


def point_clouds(scale):
    """Classifies shapes by one network applied to every point, with batch normalisation and max pooling."""

    def loss(xp, W1, gain, bias, W2, b2, W3, b3, points, y):
        h = points @ W1
        centred = h - h.mean(axis=(0, 1))
        h = xp.relu(gain * centred / xp.sqrt((centred**2).mean(axis=(0, 1)) + 1e-5) + bias)
        features = xp.max(xp.linear(h, W2, b2), 1)
        return xp.cross_entropy(xp.linear(xp.relu(features), W3, b3), y)

    draw, batch = Draw(np.float32), 25 * scale
    params = [draw.weights(3, 40), draw(40, std=0.1, mean=1), draw(40, std=0.1)]
    params += draw.layer(40, 90) + draw.layer(90, 10)
    return Workload(loss, params, [draw(batch, 299, 3), draw.indices(10, batch)])


WORKLOADS = named(
    enzyme_kinetics, factor_analysis, activity_coefficients, power_grid, truss, radial_velocity, rainfall_runoff,
    capture_recapture, mixed_logit, crystal_refinement, coupling_flow, point_clouds,
)  # fmt: skip
