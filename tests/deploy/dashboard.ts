// Grafana's published types, joined up so that each kind of panel has its own options checked.
import type * as grafana from '@grafana/schema';
import type * as stat from '@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen';
import type * as table from '@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen';
import type * as series from '@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen';

// JSON holds an enum's value, not its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

// The package leaves out the Prometheus data source's own fields.
type Query = grafana.DataQuery & {
  expr: string;
  legendFormat: string;
  instant: boolean;
  range: boolean;
  format?: 'table';
};
type Annotation = grafana.AnnotationQuery & { expr: string; titleFormat: string };

type Panel<Kind, Options, Custom> = Omit<grafana.Panel, 'type' | 'options' | 'fieldConfig' | 'targets'> & {
  type: Kind;
  targets: Query[];
  options?: Partial<Options>;
  fieldConfig: Omit<grafana.FieldConfigSource, 'defaults'> & {
    defaults: Omit<grafana.FieldConfig, 'custom'> & { custom?: Custom };
  };
};

type Checked = Json<
  Omit<grafana.Dashboard, 'panels' | 'annotations'> & {
    annotations: { list: Annotation[] };
    panels: Array<
      | grafana.RowPanel
      | Panel<'stat', stat.Options, never>
      | Panel<'table', table.Options, table.FieldConfig>
      | Panel<'timeseries', series.Options, series.FieldConfig>
    >;
  }
>;
