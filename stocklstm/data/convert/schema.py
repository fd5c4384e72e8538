"""Former home of these names. Import them from `column_names` and `roles`."""

from stocklstm.data.convert.column_names import BASIC_NAMES as ROLES
from stocklstm.data.convert.column_names import simple_name
from stocklstm.data.convert.roles import find_roles, id_columns

__all__ = ["ROLES", "find_roles", "id_columns", "simple_name"]
