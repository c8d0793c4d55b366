"""Simulated curve-fitting problems with a known optimum, each generated from a seed."""

# ruff: noqa: E501
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import erf, erfc, j1

FUNCTIONS = {"erf": erf, "erfc": erfc, "j1": j1, "abs": np.abs, "max": np.maximum} | {
    name: getattr(np, name)
    for name in ["exp", "log", "sqrt", "sin", "cos", "tanh", "arctan2", "cosh", "where", "pi"]
}
EPOCH = 1.7e9

# name: (formula, (min x, max x[, is_log_spaced]), each parameter's uniform range)
PROBLEMS = {
    "sine": ("A*sin(w*x+phi)+c", (0, 10), "A 1 3, w 1 14, phi -3 3, c -5 5"),
    "sine in SI": ("A*cos(2*pi*f*x+phi)", (0, 2e-6), "A 1e-3 5e-3, f 1e6 1.2e7, phi -3 3"),
    "sine by period": ("c+A*sin(2*pi*(x-x0)/T)", (1990, 2020), "c 9 12, A 1 2, x0 1990 2000, T 1.5 15"),
    "sine at a timestamp": ("A*sin(w*x+phi)+c", (EPOCH, EPOCH + 600), "A 1 3, w .03 .2, phi -3 3, c 0 5"),
    "period at a timestamp": ("A*cos(2*pi*x/T+phi)+c", (EPOCH, EPOCH + 600), "A 1 3, T 20 200, phi -3 3, c 0 5"),
    "sine on a slope": ("A*sin(w*x+phi)+a+b*x", (0, 10), "A 1 2, w 2 12, phi -3 3, a 0 5, b 1 3"),
    "damped": ("A*exp(-x/tau)*cos(w*x+phi)+c", (0, 20), "A 1 3, tau 3 15, w 1 7, phi -3 3, c -1 1"),
    "damped in SI": ("A*exp(-g*x)*sin(2*pi*f*x+phi)", (0, 1e-4), "A 1e-6 3e-6, g 1e4 6e4, f 4e4 2e5, phi -3 3"),
    "two tones": ("A*sin(w*x+p)+B*sin(v*x+q)", (0, 30), "A 1 2, w 1 2, p -3 3, B .4 1, v 2.3 4, q -3 3"),
    "beats": ("A*cos(w*x+p)*cos(v*x+q)", (0, 30), "A 1 2, w 2 4, p -3 3, v .15 .5, q -3 3"),
    "chirp": ("A*sin(w*x+k*x^2+p)", (0, 10), "A 1 2, w 1 4, k .1 .4, p -3 3"),
    "wave packet": ("A*exp(-(x-m)^2/(2*s^2))*cos(k*(x-m)+p)", (0, 50), "A 1 2, m 15 35, s 3 7, k 1 2.5, p -3 3"),
    "Malus": ("I*cos((x-x0)*pi/180)^2+B", (0, 360), "I 1 5, x0 -80 80, B 0 1"),
    "single slit": ("I*(sin(k*(x-x0))/(k*(x-x0)))^2+B", (-0.02, 0.02), "I 1 2, k 300 900, x0 -.004 .004, B 0 .1"),
    "double slit": ("I*(sin(a*(x-x0))/(a*(x-x0)))^2*cos(d*(x-x0))^2", (-0.02, 0.02), "I 1 2, a 150 300, x0 -.002 .002, d 800 1500"),
    "Airy": ("I*(2*j1(k*(x-x0))/(k*(x-x0)))^2", (-5, 5), "I 1 2, k 1 3, x0 -1 1"),
    "resonance": ("F/sqrt((w0^2-x^2)^2+(g*x)^2)", (1e3, 1e4), "F 1e6 1e7, w0 3e3 8e3, g 150 1500"),
    "RLC": ("V/sqrt(47^2+(2*pi*x*L-1/(2*pi*x*C))^2)", (1e3, 1e5, True), "V 1 5, L 2e-3 2e-2, C 1e-8 1e-7"),
    "quality factor": ("A/sqrt(1+Q^2*(x/f0-f0/x)^2)", (32700, 32840), "A 1 2, Q 2e3 1e4, f0 32740 32800"),
    "phase lag": ("arctan2(g*x, w0^2-x^2)", (1, 20), "g .5 3, w0 5 15"),
    "Breit-Wigner": ("s*x^2*G^2/((x^2-M^2)^2+M^2*G^2)", (80, 100), "s 30 40, G 1.5 3, M 86 94"),
    "Fano": ("A*(q+(x-E)/G)^2/(1+((x-E)/G)^2)+c", (59, 61), "A 1 2, q -3 -1, E 59.7 60.3, G .04 .15, c 0 1"),
    "low pass": ("A/sqrt(1+(x/fc)^2)", (10, 1e6, True), "A 1 2, fc 3e2 5e4"),
    "narrow line": ("A*exp(-(x-m)^2/(2*s^2))+a+b*x", (4e-7, 7e-7), "A 3 9, m 4.2e-7 6.8e-7, s 2e-9 5e-9, a 1 3, b 0 5e6"),
    "dip": ("c-A/(1+((x-f)/g)^2)", (2.86e9, 2.88e9), "c 1 2, A .02 .05, f 2.862e9 2.878e9, g 1.5e5 9e5"),
    "optical line": ("A*g/pi/((x-f)^2+g^2)+c", (3.84e14, 3.84e14 + 1e9), "A 1e7 1e8, g 1e7 5e7, f 3.840001e14 3.840009e14, c 0 1"),
    "doublet": ("A*exp(-(x-m)^2/(2*s^2))+B*exp(-(x-n)^2/(2*s^2))+c", (587, 592), "A 2 3, m 588.9 589.1, s .08 .2, B 1 1.5, n 589.5 589.7, c 0 1"),
    "three peaks": (
        "A*exp(-((x-m)/s)^2)+B*exp(-((x-n)/r)^2)+C*exp(-((x-k)/u)^2)+c", (-50, 50),
        "A 1 3, m -40 -20, s 2 7, B 1 3, n -8 8, r 2 7, C 1 3, k 15 40, u 2 7, c 0 1",
    ),
    "peak on a decay": ("B*exp(-x/l)+A*exp(-(x-m)^2/(2*s^2))", (100, 160), "B 3e3 9e3, l 30 50, A 60 120, m 115 145, s 1 2.5"),
    "logistic step": ("a+b/(1+exp(-(x-x0)/w))", (273, 373), "a 0 1, b 1 3, x0 290 355, w .7 6"),
    "knife edge": ("P/2*(1-erf(sqrt(2)*(x-x0)/w))", (0.01, 0.012), "P 1e-3 3e-3, x0 .0105 .0115, w 5e-5 3e-4"),
    "step at a timestamp": ("a+b*tanh((x-x0)/w)", (EPOCH, EPOCH + 3600), "a 20 25, b -3 -1, x0 1700000600 1700003000, w 30 300"),
    "two steps": ("a*tanh((x-m)/s)+b*tanh((x-n)/r)", (0, 100), "a 1 2, m 15 40, s 1 5, b -2 -1, n 55 85, r 1 5"),
    "threshold": ("a+b*max(x-x0, 0)", (0, 0.05), "a 0 .1, b 50 200, x0 .01 .04"),
    "sharp step": ("a+b*(x>x0)", (0, 10), "a 0 1, b 1 2, x0 2 8"),
    "switch on": ("c+A*where(x>x0, 1-exp(-(x-x0)/tau), 0)", (0, 1e-3), "c 0 1, A 2 5, x0 1e-4 4e-4, tau 5e-5 2e-4"),
    "decay in SI": ("A*exp(-x/tau)+B", (0, 1e-8), "A 1e-12 5e-12, tau 1e-9 4e-9, B 0 1e-12"),
    "late decay": ("A*exp(-x/tau)+B", (1000, 1100), "A 1e14 2e14, tau 30 33, B 0 1"),
    "two decays": ("A*exp(-x/s)+B*exp(-x/r)+c", (0, 600), "A 5 9, s 15 35, B 1 3, r 130 220, c 0 .5"),
    "three decays": ("A*exp(-a*x)+B*exp(-b*x)+C*exp(-c*x)", (1e-6, 1e-2, True), "A 1 2, a 5e4 1e5, B 1 2, b 4e3 8e3, C 1 2, c 3e2 6e2"),
    "daughter": ("A*(exp(-x/s)-exp(-x/r))", (0, 50), "A 1 3, s 12 20, r 1 4"),
    "stretched": ("A*exp(-(x/tau)^b)", (0, 1e-3), "A 1 2, tau 1e-4 4e-4, b .5 .9"),
    "growth": ("K/(1+a*exp(-r*x))", (0, 60), "K 1e5 1e6, a 50 5000, r .2 .4"),
    "Arrhenius": ("A*exp(-E/(1.380649e-23*x))", (280, 350), "A 1e7 1e9, E 5e-20 9e-20"),
    "diode": ("I*(exp(x/(n*0.02585))-1)", (0.4, 0.7), "I 1e-12 1e-9, n 1.2 2"),
    "Planck": ("A/x^5/(exp(0.014388/(x*T))-1)", (3e-7, 3e-6), "A 1e-16 4e-16, T 2000 6000"),
    "power law": ("A*x^n+c", (1e9, 1e11, True), "A 1e-15 2e-15, n 1.3 1.6, c 0 .1"),
    "critical": ("A*(Tc-x)^b", (600, 626), "A 1 2, Tc 626.5 630, b .3 .5"),
    "Hill": ("V*x^n/(K^n+x^n)", (1e-9, 1e-4, True), "V 1 2, n 1 3, K 5e-8 5e-6"),
    "inverse square": ("A/(x+d)^2+B", (0.02, 0.3), "A 1 2, d .005 .03, B 10 30"),
    "beam waist": ("w*sqrt(1+((x-x0)/z)^2)", (0, 1), "w 1e-4 3e-4, x0 .2 .8, z .05 .3"),
    "catenary": ("a*cosh((x-x0)/a)+c", (0, 2), "a .4 1, x0 .8 1.2, c -1 1"),
    "three tones": ("A*sin(w*x+p)+B*sin(v*x+q)+C*sin(u*x+r)+c", (0, 40), "A 1 2, w .8 1.5, p -3 3, B .5 1, v 2 3, q -3 3, C .3 .6, u 3.5 5, r -3 3, c 0 1"),
    "harmonics": ("a*sin(w*x+p)+b*sin(2*w*x+q)+c*sin(3*w*x+r)", (0, 20), "a .3 .6, w 1 2, p -3 3, b .5 1, q -3 3, c 1 2, r -3 3"),
    "two damped tones": ("A*exp(-x/s)*cos(w*x+p)+B*exp(-x/t)*cos(v*x+q)", (0, 1e-3), "A 1 2, s 2e-4 6e-4, w 3e4 5e4, p -3 3, B .5 1, t 3e-4 9e-4, v 7e4 1e5, q -3 3"),
    "damped at a timestamp": ("A*exp(-(x-1.7e9)/tau)*sin(2*pi*f*(x-t0))+c", (EPOCH, EPOCH + 100), "A 1 2, tau 20 60, f .1 .3, t0 1700000001 1700000003, c 5 9"),
    "etalon": ("I/(1+F*sin(pi*(x-x0)/D)^2)", (0, 10), "I 1 2, F 10 60, x0 0.1 2, D 2 4"),
    "modulated": ("A*sin(w*x+b*sin(v*x))", (0, 20), "A 1 2, w 4 6, b .5 1.5, v .5 1"),
    "triplet": ("A*(exp(-((x-m-d)/s)^2)+exp(-((x-m+d)/s)^2))+B*exp(-((x-m)/s)^2)", (643.8e-9, 643.9e-9), "A 1 2, m 643.84e-9 643.86e-9, d 1e-11 2e-11, s 3e-12 5e-12, B 2 3"),
    "four peaks": ("A*exp(-((x-a)/s)^2)+B*exp(-((x-b)/t)^2)+C*exp(-((x-c)/u)^2)+D*exp(-((x-d)/v)^2)+k+l*x", (0, 1000), "A 1 3, a 100 200, s 15 40, B 1 3, b 300 400, t 15 40, C .5 1, c 460 520, u 15 40, D 1 3, d 700 900, v 15 40, k 1 2, l -1e-3 -1e-4"),
    "lifetime with resolution": ("A*exp((m-x)/t+s^2/(2*t^2))*erfc((m-x)/(sqrt(2)*s)+s/(sqrt(2)*t))", (0, 2e-8), "A 1 2, m 3e-9 6e-9, t 1e-9 4e-9, s 3e-10 8e-10"),
    "Fermi edge": ("A/(exp((x-m)/(1.380649e-23*T))+1)+c", (8e-19, 9e-19), "A 1 2, m 8.3e-19 8.7e-19, T 100 400, c 0 .2"),
    "pulse": ("A*(erf((x-a)/s)-erf((x-b)/s))+c", (EPOCH, EPOCH + 1000), "A 1 2, a 1700000200 1700000400, s 5 40, b 1700000500 1700000800, c 0 1"),
    "broken line": ("where(x<k, a+b*x, a+b*k+c*(x-k))", (0, 10), "k 3 7, a 1 2, b 1 2, c -2 -1"),
    "four decays": ("A*exp(-x/a)+B*exp(-x/b)+C*exp(-x/c)+D*exp(-x/d)", (1e-12, 1e-6, True), "A 1 2, a 1e-11 2e-11, B 1 2, b 2e-10 4e-10, C 1 2, c 4e-9 8e-9, D 1 2, d 1e-7 2e-7"),
    "microlensing": ("F*(u^2+((x-t)/e0)^2+2)/sqrt((u^2+((x-t)/e0)^2)*(u^2+((x-t)/e0)^2+4))", (2459000, 2459200), "F 1 2, u .1 .5, t 2459060 2459140, e0 10 30"),
    "thin film": ("a+b*cos(4*pi*d/x)", (400, 800), "a .2 .4, b .05 .1, d 600 3000"),
    "grating": ("I*cos(pi*g*sin(x)/633e-9)^2", (-0.05, 0.05), "I 1 2, g 2e-5 9e-5"),
    "peak": ("A*exp(-(x-m)^2/(2*s^2))+c", (500, 700), "A 1 3, m 520 680, s 2 15, c 0 1"),
    "Lorentzian": ("A/(1+((x-m)/g)^2)+c", (-3e6, -1e6), "A 1 3, m -2.8e6 -1.2e6, g 2e4 1e5, c 0 1"),
}  # fmt: skip

# Other formulas for the same family of curves as a problem.
SPELLINGS = {
    "thin film": ["a+b*cos(4*pi*d*(1/x))", "a+b*cos(2*pi/x*2*d)", "a+b*cos(d*x^-1)", "a+b*cos(4*pi/(x/d))", "a+b*sin(2*pi*1.33*d/(x*1e-9))^2", "a+b*cos(1/(x*k))"],
    "grating": ["I*cos(g/633e-9*pi*sin(x))^2", "I/2*(1+cos(sin(x)*2*pi/L))", "I*(1-sin(k*sin(x))^2)", "(E*cos(k*sin(x)))^2"],
    "sine": ["a*sin(w*x)+b*cos(w*x)+c", "c-A*cos(phi-x/T*2*pi)", "A*sin(2*pi*(f*x+p))+c", "A*sin(sqrt(k/0.25)*x+phi)+c", "A*sin(radians(w*x+phi))+c", "A*sin(w*x-w*x0)+c", "c*(1+V*cos((x+x0)/T))"],
    "sine in SI": ["A*cos(x/sqrt(L*1e-9)+phi)", "A*cos(2e6*pi*f*x+phi)", "A*sin((x*1e9-t0)*2*pi/T)"],
    "damped": ["A*cos(sqrt(w^2-g^2)*x+phi)*exp(-g*x)+c", "A*cos(w*x+phi)/exp(w*x/(2*Q))+c", "2^(-x/h)*(a*cos(w*x)+b*sin(w*x))+c", "A*r^x*cos(w*(x-x0))+c"],
    "peak": ["A*exp(-0.5*((x-m)/s)^2)+c", "N/sqrt(2*pi*v)*e^(-(m-x)*(m-x)/2/v)+c", "A*exp(-(x/s-m/s)^2)+c", "A*exp(-(k*x-p)^2)+c", "A*2^(-4*(x*1e-9-m)^2/w^2)+c", "A*exp(-k*(1-x/m)^2)+c", "exp(a-(x+m)^2*k)+c", "A*exp(-(x^2-2*x*m+m^2)/s^2)+c"],
    "Lorentzian": ["A*g/((x-m)^2+g^2)+c", "1/(a+b*(x-m)^2)+c", "A/hypot(x/1e6-m, g)^2+c", "A*(1+(k*x+p)^2)^-1+c", "A/(1+4*Q^2*(x/m-1)^2)+c"],
    "logistic step": ["a+b*expit(k*x+p)", "a+b*tanh((x0-x)*k)", "a+b/(1+10^((x0-x)/w))", "a+b/(1+C*exp(-k*x))", "a+b/(exp(x/w-x0/w)+1)", "(a+b*exp((x-273.15-x0)/w))/(1+exp((x-273.15-x0)/w))"],
    "decay in SI": ["A*exp(-k*x)+B", "A*0.5^(x/h)+B", "exp(a-k*x)+B", "A/exp(x/(1e4*C))+B", "B+A*(1-exp(-x*1e9/tau))"],
    "Arrhenius": ["A*exp(-E/8.617e-5/x)", "exp(a-b/x)", "A*exp(-E/8.314*(1/x-1/300))", "10^(a-1000*b/x)"],
    "Hill": ["V/(1+(K/x)^n)", "V/(1+10^(n*(p-log10(x))))", "V*expit(n*log(x/K))"],
    "resonance": ["A/sqrt((1-(x/w0)^2)^2+(x/w0/Q)^2)", "F/hypot(k-x*x, g*x)", "F*((x^2-4*pi^2*f^2)^2+x^2/tau^2)^-0.5"],
}  # fmt: skip


class Problem(NamedTuple):
    formula: str
    x: np.ndarray
    y: np.ndarray
    sigma: float
    min_chi2: float  # SciPy's, from a start at the true values
    truth: dict


def generate_problem(name, seed, row_count=None):
    rng = np.random.default_rng([seed, *name.encode()])
    formula, (low, high, *is_log_spaced), ranges = PROBLEMS[name]
    truth = {
        parameter: rng.uniform(float(lower), float(upper))
        for parameter, lower, upper in map(str.split, ranges.split(","))
    }
    row_count = row_count or rng.choice([100, 200, 400])
    fractions = np.linspace(0, 1, row_count) if seed % 3 else rng.random(row_count)
    x = low * (high / low) ** fractions if is_log_spaced else low + (high - low) * fractions

    def evaluate_curve(values):
        namespace = FUNCTIONS | dict(zip(truth, values, strict=True)) | {"x": x}
        return eval(formula.replace("^", "**"), namespace)

    p = np.array(list(truth.values()))
    with np.errstate(all="ignore"):
        sigma = np.ptp(evaluate_curve(p)) * rng.choice([0.002, 0.01, 0.03])
        y = rng.normal(evaluate_curve(p), sigma)
        result = least_squares(
            lambda factors: (y - evaluate_curve(p * factors)) / sigma,
            np.ones(len(p)),
            x_scale="jac",
        )
    return Problem(formula, x, y, sigma, 2 * result.cost, truth)
