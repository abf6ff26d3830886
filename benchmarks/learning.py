"""Times training and prediction in memory against libsvm, scikit-learn-intelex, liblinear and LightGBM."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
from inputs import iter_chunks, simulate_chunk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC, OneClassSVM
from threadpoolctl import threadpool_limits
from timing import check_agreement, print_row, time_call

import skysift
from skysift.config.recipe import load_recipe
from skysift.execution.pool import Pool
from skysift.learn.svm_training import fit_svm
from skysift.models.classification import build_classifier
from skysift.models.model_file import load_model
from skysift.models.sky_posterior import SkyContext
from skysift.preprocessing.column_mapping import resolve_columns
from skysift.preprocessing.labels import find_redshift_column
from skysift.preprocessing.quantity_reader import ReadOptions
from skysift.tables.reader import open_table
from skysift.threads import get_core_count, map_threaded, split_range
from skysift.training import fitting
from skysift.training.fitting import compute_features, fit_pipeline
from skysift.training.training_set import TrainingSet, load_training_set

warnings.simplefilter("ignore")


def read_training_set(table, recipe) -> TrainingSet:
    column_mapping = resolve_columns(open_table(table))
    return load_training_set(column_mapping, recipe, "class", ReadOptions(), "check", Pool(get_core_count()))


def tile_rows(features, row_count=2_000_000):
    return np.tile(features, row_count // features.shape[1] + 1)[:, :row_count]


def time_threaded(predict, features):
    """Time `predict` on chunks of `features` in a thread pool, as `classify` runs a model."""
    chunks = [np.ascontiguousarray(features[:, span]) for span in split_range(features.shape[1], 100_000)]
    return time_call(lambda: list(map_threaded(predict, chunks)))


def list_svm_peers():
    try:
        from sklearnex.svm import SVC as IntelSVC
    except ImportError:
        return {"libsvm": SVC}
    return {"libsvm": SVC, "intelex": IntelSVC}


def time_svm(work_directory, data_directory):
    recipe = load_recipe("kurcz2016")
    training_set = read_training_set(simulate_chunk("labelled", 70_000, 0, mix=(1, 1, 1)), recipe)
    training_set = training_set.sample_per_class(10_000, np.random.default_rng(0))
    features, labels = compute_features(recipe, training_set.rows).astype(float), training_set.labels
    test_rows = read_training_set(simulate_chunk("labelled", 400_000, 1), recipe).rows
    test_features = tile_rows(compute_features(recipe, test_rows))
    scaler = StandardScaler().fit(features.T)
    peer_features = scaler.transform(test_features[:, :50_000].T.astype(float))
    for kernel, name, fit_target, predict_target in (("polynomial", "Cubic", 15, 200), ("rbf", "RBF", 3, 10)):
        fit = partial(fit_svm, features, labels, np.ones(len(labels)), kernel=kernel, workers=None)
        with threadpool_limits(1):
            fit_seconds, svm = time_call(fit)
        predict_seconds, chunks = time_threaded(svm.predict_probabilities, test_features)
        peer_fit_seconds, peer_predict_seconds, differences = {}, {}, {}
        for peer, estimator_type in list_svm_peers().items():
            estimator = estimator_type(kernel=kernel[:4], gamma=1 / 3, coef0=1, probability=True, random_state=0)
            peer_fit_seconds[peer], _ = time_call(lambda e=estimator: e.fit(scaler.transform(features.T), labels), 1)
            seconds, expected = time_call(partial(estimator.predict_proba, peer_features), 2)
            peer_predict_seconds[peer] = seconds * test_features.shape[1] / len(peer_features)
            differences[peer] = np.abs(expected - chunks[0][:, : len(peer_features)].T).mean()
        check_agreement(differences["libsvm"] < 0.01, "probabilities")
        title = f"{name} SVM: train with probabilities, {len(labels):,} rows"
        note = f"probabilities differ from libsvm's by {differences['libsvm']:.4f}"
        print_row(title, fit_seconds, peer_fit_seconds, fit_target, note)
        note = "peers timed on 50,000 rows"
        print_row(f"{name} SVM: probabilities, 2M rows", predict_seconds, peer_predict_seconds, predict_target, note)


def time_news(work_directory, data_directory):
    recipe = load_recipe("news2020")
    table = pl.concat(iter_chunks("news", 3_500_000, pl.all(), mix=(0.3, 0.55, 0.15)))
    training_set = read_training_set(table, recipe).take_rows(np.arange(1_800_000))
    del table
    labels, class_counts = training_set.labels, np.bincount(training_set.labels)
    weights = (class_counts.max() / class_counts)[labels]
    fit = partial(fit_pipeline, recipe, training_set.rows, labels, 0, None)
    with threadpool_limits(1):
        pipeline_seconds, (pipeline, diagnostics) = time_call(fit, 2)
    colours = compute_features(recipe, training_set.rows)

    encoded = StandardScaler().fit_transform(pipeline.encode_features(colours).T.astype(float))
    features = np.ascontiguousarray(encoded.T)
    seconds, svm = time_call(
        lambda: fit_svm(features, labels, weights, kernel="linear", standardise=False, calibrate=False)
    )
    peer_seconds, peer = time_call(lambda: LinearSVC(loss="hinge").fit(encoded, labels == 0, sample_weight=weights), 1)

    def compute_objective(w, b):
        return w @ w / 2 + weights @ np.maximum(0, 1 - np.where(labels == 0, 1, -1) * (encoded @ w + b))

    peer_objective = compute_objective(peer.coef_[0], peer.intercept_[0])
    relative_difference = compute_objective(svm.weights[0, 1:], svm.weights[0, 0]) / peer_objective - 1
    check_agreement(relative_difference < 1e-7, "objective")
    note = f"objective {relative_difference:+.1e} of liblinear's"
    print_row("Weighted linear SVM, 1.8M × 5", seconds, {"liblinear": peer_seconds}, 10, note)

    def fit_sklearn_pipeline():
        scaled = MinMaxScaler().fit_transform(colours.T)
        # One epoch is about as many steps as skysift takes. Both reconstruction errors are printed.
        network = MLPRegressor(hidden_layer_sizes=(15, 10, 5, 10, 15), activation="tanh", max_iter=1, random_state=0)
        latent = scaled
        for matrix, bias in list(zip(network.fit(scaled, scaled).coefs_, network.intercepts_, strict=True))[:3]:
            latent = np.tanh(latent @ matrix + bias)
        OneClassSVM(nu=1e-5, gamma=1e-3, tol=1e-9).fit(latent)
        standardised = StandardScaler().fit_transform(latent)
        CalibratedClassifierCV(LinearSVC(), ensemble=False).fit(standardised, labels, sample_weight=weights)
        return np.mean((network.predict(scaled) - scaled) ** 2)

    peer_seconds, peer_error = time_call(fit_sklearn_pipeline, 1)
    check_agreement(diagnostics.reconstruction_error <= peer_error, "reconstruction error")
    note = f"reconstruction error {diagnostics.reconstruction_error:.1e} against {peer_error:.1e}"
    print_row("Train all of NEWS, 1.8M rows", pipeline_seconds, {"scikit-learn": peer_seconds}, 5, note)


def time_network(work_directory, data_directory):
    import lightgbm

    if data_directory:
        names, table = ("wise", "sdss-wise"), data_directory / "labelled" / "sdss_wise.csv"
    else:
        names, table = ("wise",), simulate_chunk("labelled", 20_000, 0, mix=(1, 1, 1))
    for name in names:
        model = load_model(name).model
        training_set = read_training_set(table, model.recipe)
        features = compute_features(model.recipe, training_set.rows)
        peer = lightgbm.LGBMClassifier(verbose=-1).fit(features.T, training_set.labels)
        # The default probabilities: the sky posterior with its position terms, bound to this table's columns.
        classifier = build_classifier(model, resolve_columns(open_table(table)), ReadOptions(), "as-given", None, "sky")
        rows = classifier.bound_recipe.add_definitions(
            classifier.bound_recipe.reader.read_frame(open_table(table).collect())
        )
        variable_features = classifier.bound_recipe.compute_features(rows).variable_features
        inputs = tile_rows(np.vstack([variable_features, *vars(classifier.build_context(rows)).values()]).astype("f4"))

        def predict_classes(inputs, posterior=classifier.sky_posterior):
            return posterior.predict_classes(inputs[:-4], SkyContext(*inputs[-4:]))[0]

        seconds, chunks = time_threaded(predict_classes, inputs)
        peer_features = np.ascontiguousarray(tile_rows(compute_features(model.recipe, rows))[:, :100_000].T)
        peer_seconds, expected = time_call(partial(peer.predict_proba, peer_features))
        agreement = (expected.argmax(axis=1) == chunks[0].argmax(axis=0)).mean()
        check_agreement(agreement > 0.7 or not data_directory, "classes")
        note = f"{agreement:.0%} of classes agree; peer timed on 100,000 rows"
        print_row(f"`{name}`: probabilities, 2M rows", seconds, {"LightGBM": 20 * peer_seconds}, 100, note)


def load_real_rows(data_directory):
    """Return the labelled rows, and their magnitudes, errors and adjacent colours as the peers' features."""
    rows = open_table(data_directory / "labelled" / "sdss_wise.csv").collect()
    info = skysift.info(rows)
    bands = list(skysift.classify(rows.head(100)).bands.values())
    values = rows.select(
        pl.col(dict.fromkeys([*bands, *(name for name in info.quantities.values() if "sig" in name)])).cast(pl.Float32)
    ).to_numpy()
    return rows, np.hstack([values, np.diff(values[:, : len(bands)])])


def time_default_training(work_directory, data_directory):
    import lightgbm
    from sklearn.model_selection import cross_val_predict

    if not data_directory:
        return
    rows, features = load_real_rows(data_directory)
    labels = rows["class"].to_numpy()
    seconds, result = time_call(lambda: skysift.train(rows, recipe="sky", redshift=False), 2)
    peer = lightgbm.LGBMClassifier(verbose=-1)
    peer_seconds, predicted = time_call(lambda: cross_val_predict(peer, features, labels, cv=5), 2)
    note = f"errors {result.model.card.cross_test.error:.2%}, LightGBM {np.mean(predicted != labels):.2%}"
    print_row(
        f"Train `sky` on {rows.height:,} real rows",
        seconds,
        {"LightGBM's 5-fold cross-validation": peer_seconds},
        1,
        note,
    )


def time_redshifts(work_directory, data_directory):
    """FlexZBoost as RAIL configures it: 35 cosine terms of XGBoost trees, evaluated on 301 redshifts."""
    import flexcode
    from flexcode.regression_models import XGBoost

    if not data_directory:
        return
    rows, features = load_real_rows(data_directory)
    mask = (rows["class"] != "STAR").to_numpy()
    redshifts = rows[find_redshift_column(resolve_columns(open_table(rows)))].to_numpy()
    settings = {"max_depth": 8, "objective": "reg:squarederror"}
    peer = flexcode.FlexCodeModel(XGBoost, 35, "cosine", 0, 7, regression_params=settings)
    peer.fit(features[mask][::2], redshifts[mask][::2])
    peer.bump_threshold, peer.sharpen_alpha = 0.1, 1.2
    peer_seconds, _ = time_call(lambda: peer.predict(features[mask][1::2], 301))
    rows = rows.filter(mask)
    rows = rows[np.arange(2_000_000) % rows.height]
    seconds = [time_call(partial(skysift.classify, rows, redshift=value, keep="ra"))[0] for value in (True, False)]
    peer_seconds *= rows.height / (mask.sum() // 2)
    note = f"{seconds[0]:.3g} s with the classes; peer timed on {mask.sum() // 2:,} rows"
    print_row(
        "Redshifts with intervals, 2M real rows", seconds[0] - seconds[1], {"FlexZBoost": peer_seconds}, 500, note
    )


def time_studies(work_directory, data_directory):
    """Time the Kurcz grid on the real sample. libsvm repeats a random 1 in 60 of its fits, on all cores."""
    if not data_directory:
        return
    table = data_directory / "labelled" / "sdss_wise.csv"
    dust = data_directory / "sky" / "sfd_ebv_nside64_ring_galactic.fits"
    fits = []

    def log_and_fit_svm(features, labels, weights, **settings):
        fits.append((features, labels))
        return fit_svm(features, labels, weights, **settings)

    def run_studies():
        skysift.study("size", table, recipe="kurcz2016-2d")
        skysift.study("depth", table, recipe="kurcz2016-2d", dust=f"{dust}:galactic")

    def fit_libsvm(fit):
        features, labels = fit
        scaled = StandardScaler().fit_transform(features.T)
        return SVC(kernel="poly", gamma=1 / len(features), coef0=1, probability=True).fit(scaled, labels)

    with mock.patch.object(fitting, "fit_svm", log_and_fit_svm):
        seconds, _ = time_call(run_studies, 1)
    sample = [fits[index] for index in np.random.default_rng(0).permutation(len(fits))[::60]]
    peer_seconds, _ = time_call(lambda: list(map_threaded(fit_libsvm, sample)), 1)
    peer_seconds *= sum(len(labels) ** 2 for _, labels in fits) / sum(len(labels) ** 2 for _, labels in sample)
    note = f"{len(fits):,} fits; peer timed on {len(sample)}, scaled by the sum of squared sizes"
    print_row("`study size` and `study depth`, real sample", seconds, {"libsvm": peer_seconds}, 10, note)
