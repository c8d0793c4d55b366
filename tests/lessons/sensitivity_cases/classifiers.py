from tests.lessons.sensitivity_cases import Case

FISHER = "--correlation 0.9 --mean_B 0 0.7 --n_A 200 --n_B 200 --training_epochs 200"
NETWORK = "--n_events 300 --training_epochs 3"
FISHER_FIGURES = "axis.png histograms.png roc.png"
NETWORK_FIGURES = "boundaries.png losses.png roc.png"

CASES = [
    Case(
        "Fisher",
        "data",
        (("A, B, features = pml", "A = A + A**2\nA, B, features = pml"),),
        f"{FISHER_FIGURES} alpha alpha_descent beta J deltaMu Winv auc auc_descent",
        flags=FISHER,
    ),
    Case(
        "Fisher",
        "model",
        (("np.cov(A.T) + np.cov(B.T)", "np.diag(np.diag(np.cov(A.T) + np.cov(B.T)))"),),
        f"{FISHER_FIGURES} alpha alpha_descent beta J Winv auc auc_descent",
        "deltaMu",
        FISHER,
    ),
    Case(
        "Fisher",
        "loss",
        (("return -tf.math.log(J)", "return -tf.math.log(J) + alpha[1] ** 2"),),
        f"{FISHER_FIGURES} alpha_descent auc_descent",
        "alpha auc",
        FISHER,
    ),
    Case(
        "NeuralNetwork",
        "data",
        (("n_events, 2.0, 0.4, random)", "n_events, 2.0, 0.4, random) + 1"),),
        f"{NETWORK_FIGURES} auc.fisher auc.logistic auc.network auc_keras losses",
        flags=NETWORK,
    ),
    Case(
        "NeuralNetwork",
        "model",
        (("tf.tanh(", "tf.nn.relu("),),
        f"{NETWORK_FIGURES} auc.network losses.network",
        "auc.fisher auc.logistic",
        NETWORK,
    ),
    Case(
        "NeuralNetwork",
        "loss",
        (("tf.math.softplus(z) - y * z", "(tf.sigmoid(z) - y) ** 2"),),
        f"{NETWORK_FIGURES} auc.logistic auc.network losses.logistic losses.network",
        "auc.fisher",
        NETWORK,
    ),
]
