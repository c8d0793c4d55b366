"""The first lesson as a student would write it without pmlfit. It saves figures in sys.argv[1]."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf

random = np.random.RandomState(0)
x = random.uniform(0, 1, 100)
y = 2 * x + 0.5 + 0.1 * random.standard_normal(100)

m = tf.Variable(0.5, dtype=tf.float64)
c = tf.Variable(0.06, dtype=tf.float64)
path = [(0.5, 0.06)]
for _ in range(10):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((y - (m * x + c)) ** 2)
    m_gradient, c_gradient = tape.gradient(loss, [m, c])
    m.assign_sub(0.005 * m_gradient)
    c.assign_sub(0.005 * c_gradient)
    path.append((m.numpy(), c.numpy()))
print(f"{m.numpy():.3f} {c.numpy():.3f}")

plt.figure()
plt.plot(x, y, ".", x, m * x + c)
plt.savefig(f"{sys.argv[1]}/fit.png")

plt.figure()
plt.plot(path)
plt.savefig(f"{sys.argv[1]}/history.png")

plt.figure()
m_grid, c_grid = np.meshgrid(np.linspace(0, 3, 50), np.linspace(-0.5, 1.5, 50))
plt.contour(m_grid, c_grid, ((y - m_grid[..., None] * x - c_grid[..., None]) ** 2).sum(axis=-1))
plt.plot(*np.transpose(path), "o-")
plt.savefig(f"{sys.argv[1]}/path.png")
