from .column_groups import ColumnGroup
from .encoder_selection import NoFeaturesError, fit_table_encoder
from .feature_matrix import FeatureMatrix, compute_fingerprint, stack_features
from .frames import get_column_names, is_frame, to_pandas
from .leakage import warn_of_label_leakage
from .multi_source import Encoder, MultiSourceEncoder, load_encoder
from .number_parsing import NumberFormat, NumberFormatError, parse_number, parse_numbers
from .table_encoder import TableEncoder
from .validation import Features, validate_features

__all__ = [
    "ColumnGroup",
    "Encoder",
    "FeatureMatrix",
    "Features",
    "MultiSourceEncoder",
    "NoFeaturesError",
    "NumberFormat",
    "NumberFormatError",
    "TableEncoder",
    "compute_fingerprint",
    "fit_table_encoder",
    "get_column_names",
    "is_frame",
    "load_encoder",
    "parse_number",
    "parse_numbers",
    "stack_features",
    "to_pandas",
    "validate_features",
    "warn_of_label_leakage",
]
