{{ product_metrics_at('surface', ['surface']) }}
