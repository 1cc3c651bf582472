import com.yahoo.labs.samoa.instances.Instance;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import moa.classifiers.Classifier;
import moa.options.ClassOption;
import moa.streams.ArffFileStream;

/** Predicts each chunk of an ARFF file, then learns it. Writes the seconds, then each row's votes. */
public class MoaRun {
    public static void main(String[] arguments) throws Exception {
        ArffFileStream file = new ArffFileStream(arguments[1], -1);
        List<Instance> rows = new ArrayList<>();
        while (file.hasMoreInstances()) rows.add(file.nextInstance().getData());
        int chunk = Integer.parseInt(arguments[2]);

        Classifier learner = (Classifier) ClassOption.cliStringToObject(arguments[0], Classifier.class, null);
        learner.prepareForUse();
        learner.setModelContext(file.getHeader());

        double[][] votes = new double[rows.size()][0];
        long began = System.nanoTime();
        for (int first = 0; first < rows.size(); first += chunk) {
            List<Instance> part = rows.subList(first, Math.min(first + chunk, rows.size()));
            for (int i = 0; first > 0 && i < part.size(); i++) {
                votes[first + i] = learner.getVotesForInstance(part.get(i));
            }
            part.forEach(learner::trainOnInstance);
        }
        double seconds = (System.nanoTime() - began) / 1e9;

        try (PrintWriter out = new PrintWriter(arguments[3])) {
            out.println(seconds);
            for (double[] row : votes) {
                out.println((row.length > 0 ? row[0] : 0) + " " + (row.length > 1 ? row[1] : 0));
            }
        }
        System.exit(0);
    }
}
