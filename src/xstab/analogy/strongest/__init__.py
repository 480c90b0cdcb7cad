"""The paper's explanations of a class: the strongest analogies over all columns, and similarity beside them."""
